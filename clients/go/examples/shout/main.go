// Shout serves a node type, submits a graph that uses it, and follows the run.
package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"sync"

	"dagwire.invalid/dagwire"
	"dagwire.invalid/dagwire/dagwirev1"
)

const graph = `
input: {name: world}
nodes:
  - {id: greet, type: shout, params: {text: "hello ${{ input.name }}"}}
  - {id: check, type: human, params: {prompt: "Send ${{ nodes.greet.output }}?"}}
output: {sent: "${{ nodes.greet.output }}"}
`

func shout(_ context.Context, _ *dagwire.Task, params struct{ Text string }) (string, error) {
	return strings.ToUpper(params.Text), nil
}

func main() {
	ctx, drain := context.WithCancel(context.Background())
	connected := make(chan struct{})
	go func() {
		defer drain()
		<-connected // The server refuses a type that no worker has ever served.
		if err := greet(ctx); err != nil {
			log.Fatal(err)
		}
	}()

	worker := dagwire.Worker{
		Types:     []dagwire.NodeType{{Name: "shout", Handler: dagwire.Typed(shout)}},
		OnConnect: sync.OnceFunc(func() { close(connected) }),
	}
	if err := worker.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func greet(ctx context.Context) error {
	client, err := dagwire.NewClient(dagwire.Config{})
	if err != nil {
		return err
	}
	defer client.Close()

	run, err := client.Submit(ctx, dagwire.Plan{Graph: graph, Input: map[string]any{"name": "Go"}})
	if err != nil {
		return err
	}
	for event, err := range client.Watch(ctx, run.ID, 0) {
		if err != nil {
			return err
		}
		switch detail := event.Detail.(type) {
		case *dagwirev1.HumanApprovalRequest:
			fmt.Println(detail.Prompt)
			if _, err := client.Approve(ctx, run.ID, event.NodeID, dagwire.Answer{}); err != nil {
				return err
			}
		case *dagwirev1.WorkflowCompleted:
			fmt.Println(event.Output())
		case *dagwirev1.WorkflowFailed:
			return fmt.Errorf("the run failed: %s", detail.Error.Message)
		}
	}
	return nil
}
