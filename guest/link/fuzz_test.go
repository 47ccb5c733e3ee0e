package link

import (
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func frameSeeds() []string {
	seeds := []string{frame(kindError, `{"code":"disk_full","detail":"full"}`)}
	for _, answer := range answers {
		if len(answer.frames) < 1000 {
			seeds = append(seeds, answer.frames)
		}
	}
	return seeds
}

func muxSeeds() []string {
	seeds := slices.Sorted(maps.Values(muxOffences))
	for _, frames := range frameSeeds() {
		seeds = append(seeds, muxFrame(callID, frames)+muxHeader(muxWindowUpdate, muxFIN, callID, 0))
	}
	return append(seeds, muxHeader(muxWindowUpdate, muxRST, callID, 0))
}

// checkFrames has a guest answer a call with any bytes within its stream.
func checkFrames(t *testing.T, call uint8, frames string) {
	checkCall(t, framePeer(t, frames), call)
}

// checkMux has a guest answer a call with any bytes at all.
func checkMux(t *testing.T, call uint8, raw string) {
	checkCall(t, rawPeer(t, func(guest *net.UnixConn) {
		sends(raw)(guest)
		_ = guest.CloseWrite()
	}), call)
}

func checkCall(t *testing.T, c *Client, call uint8) {
	err := bounded(t.Context(), t, c, callers[int(call)%len(callers)])
	if code := api.CodeOf(err); code != "" && !slices.Contains(guestCodes, code) {
		t.Errorf("the guest got %q through", code)
	}
}

func FuzzFrames(f *testing.F) { fuzz(f, frameSeeds(), checkFrames) }
func FuzzMux(f *testing.F)    { fuzz(f, muxSeeds(), checkMux) }

func TestMutatedFrames(t *testing.T) { mutate(t, frameSeeds(), checkFrames) }
func TestMutatedMux(t *testing.T)    { mutate(t, muxSeeds(), checkMux) }

func fuzz(f *testing.F, seeds []string, check func(*testing.T, uint8, string)) {
	for _, seed := range seeds {
		for call := range callers {
			f.Add(uint8(call), seed)
		}
	}
	f.Fuzz(check)
}

func mutate(t *testing.T, seeds []string, check func(*testing.T, uint8, string)) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 300 {
		input := []byte(seeds[random.IntN(len(seeds))] + seeds[random.IntN(len(seeds))])
		for range random.IntN(3) {
			input[random.IntN(len(input))] ^= 1 << random.IntN(8)
		}
		t.Run(strconv.Itoa(i), func(t *testing.T) { check(t, uint8(i), string(input)) })
	}
}
