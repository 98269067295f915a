// Benchmark is the program that benchmarks/clients.py times. That file describes its two modes.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"

	"dagwire.invalid/dagwire"
)

const longestLine = 1 << 20

func main() {
	if os.Args[1] == "worker" {
		log.Fatal(work(must(strconv.Atoi(os.Args[2]))))
	}
	client := must(dagwire.NewClient(dagwire.Config{}))
	var graphs []map[string]any
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, longestLine)
	for lines.Scan() {
		var graph map[string]any
		if json.Unmarshal(lines.Bytes(), &graph) == nil {
			graphs = append(graphs, graph)
			continue
		}
		plan := dagwire.Plan{Graph: graphs[must(strconv.Atoi(lines.Text()))]}
		go func() { fmt.Println(must(client.Run(context.Background(), plan)).Status) }()
	}
}

func work(capacity int) error {
	nothing := func(context.Context, *dagwire.Task) (any, error) { return nil, nil }
	types := []dagwire.NodeType{{Name: "remote", Handler: nothing}}
	return dagwire.Worker{Types: types, Capacity: capacity}.Run(context.Background())
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
