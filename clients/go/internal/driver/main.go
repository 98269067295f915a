// Driver plays the Go side of the shared scenarios. tests/clients/README.md has the contract.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"dagwire.invalid/dagwire"
)

func main() {
	var err error
	switch arguments := os.Args[1:]; {
	case len(arguments) == 1 && arguments[0] == "client":
		err = serveCalls(context.Background())
	case len(arguments) == 2 && arguments[0] == "worker":
		err = work(arguments[1])
	default:
		log.Fatal("usage: driver client | driver worker CAPACITY")
	}
	if err != nil {
		log.Fatal(err)
	}
}

func work(capacity string) (err error) {
	worker := dagwire.Worker{Types: nodeTypes(os.Getenv("TYPE_PREFIX")), Health: os.Getenv("DAGWIRE_HEALTH")}
	if worker.Capacity, err = strconv.Atoi(capacity); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return worker.Run(ctx)
}
