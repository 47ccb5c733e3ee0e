// Command llm-sandbox-guest is PID 1 of every sandbox. The daemon mounts and
// starts it; it is of no use on a host.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/llm-sandbox/llm-sandbox/guest"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

func main() {
	var boot link.Boot
	if os.Getpid() != 1 || len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &boot) != nil {
		log.Fatal("llm-sandbox-guest runs only as PID 1 of a sandbox that llm-sandbox started")
	}
	log.Fatal(guest.Run(boot))
}
