package process

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// cgroup is the folder of a cgroup inside gVisor.
type cgroup string

const (
	rootCgroup cgroup = "/sys/fs/cgroup"
	// callsCgroup bounds the number of processes. The guest stays outside it.
	callsCgroup  = rootCgroup + "/calls"
	helperCgroup = rootCgroup + "/warm"
	// endedCgroup holds the children that have reported early, which can start no others there.
	endedCgroup = rootCgroup + "/ended"
)

func (c cgroup) write(name, value string) error {
	return os.WriteFile(string(c)+"/"+name, []byte(value), 0)
}

// readSmall reads a file of the kernel's. One that is gone is empty.
func readSmall(file string) (text []byte) {
	// os.ReadFile would make twice as many system calls, and each command ends with one of these.
	fd, err := syscall.Open(file, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer syscall.Close(fd)
	for buf := make([]byte, 4<<10); ; {
		n, err := syscall.Read(fd, buf)
		if n <= 0 && !errors.Is(err, syscall.EINTR) {
			break
		}
		text = append(text, buf[:max(n, 0)]...)
	}
	return text
}

func numbers(file string) (all []int) {
	for field := range strings.FieldsSeq(string(readSmall(file))) {
		if n, _ := strconv.Atoi(field); n > 0 {
			all = append(all, n)
		}
	}
	return all
}

func (c cgroup) take(pid int) error { return c.write("cgroup.procs", strconv.Itoa(pid)) }

func (c cgroup) pids() []int { return numbers(string(c) + "/cgroup.procs") }

// tasks counts processes and threads.
func (c cgroup) tasks() int { return append(numbers(string(c)+"/pids.current"), 0)[0] }

// cpuTime is on gVisor's clocks, and counts only the time that processes have spent in c.
func (c cgroup) cpuTime() time.Duration {
	return time.Duration(numberAfter(readSmall(string(c)+"/cpu.stat"), "usage_usec")) * time.Microsecond
}

func (c cgroup) awaitEmpty(limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; c.tasks() > 0; pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
