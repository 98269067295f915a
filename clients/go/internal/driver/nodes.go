package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"dagwire.invalid/dagwire"
)

const sized = `{"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}`

// params has those of every type.
type params struct {
	Times     int
	Permanent bool
	Reason    string
	Size      int
	Path      string
	Ms        time.Duration
	File      dagwire.File
}

func nodeTypes(prefix string) []dagwire.NodeType {
	return []dagwire.NodeType{
		{Name: prefix + "echo", Handler: echo},
		{Name: prefix + "context", Handler: describeTask},
		{Name: prefix + "crash", Handler: crash},
		{Name: prefix + "fail", Handler: dagwire.Typed(fail)},
		{Name: prefix + "big", Handler: dagwire.Typed(big), ParamsSchema: sized},
		{Name: prefix + "hold", Handler: dagwire.Typed(hold)},
		{Name: prefix + "copy", Handler: dagwire.Typed(copyFile)},
		{Name: prefix + "burn", Handler: dagwire.Typed(burn)},
	}
}

func echo(_ context.Context, task *dagwire.Task) (any, error) { return task.Params, nil }

func crash(context.Context, *dagwire.Task) (any, error) { panic("boom") }

func describeTask(_ context.Context, task *dagwire.Task) (any, error) {
	task.Progress(0.5, "half")
	fmt.Fprint(task.Stream(""), "one")
	fmt.Fprint(task.Stream("notes"), "two")
	task.SetMetadata("seen", true)
	task.Spend(dagwire.Usage{InputTokens: 3, OutputTokens: 4})
	inputs := object{}
	for id, input := range task.Inputs {
		inputs[id] = object{"data": input.Output, "metadata": input.Metadata}
	}
	return object{"run_id": task.RunID, "node_id": task.NodeID, "attempt": task.Attempt, "key": task.Key, "inputs": inputs}, nil
}

func fail(_ context.Context, task *dagwire.Task, p params) (int, error) {
	if task.Attempt <= p.Times {
		return 0, &dagwire.NodeError{Reason: cmp.Or(p.Reason, "REFUSED"), Message: "told to fail", Output: object{"left": 1}, Permanent: p.Permanent}
	}
	return task.Attempt, nil
}

func big(_ context.Context, _ *dagwire.Task, p params) (string, error) {
	return strings.Repeat("x", p.Size), nil
}

func hold(ctx context.Context, task *dagwire.Task, p params) (int, error) {
	task.Spend(dagwire.Usage{Cost: 1})
	fmt.Fprint(task.Stream(""), "holding")
	for {
		if _, err := os.Stat(p.Path); err == nil {
			return task.Attempt, nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			task.Spend(dagwire.Usage{Cost: 2})
			return 0, errors.Join(ctx.Err(), os.WriteFile(p.Path+".stopped", nil, 0o600))
		}
	}
}

func copyFile(_ context.Context, task *dagwire.Task, p params) (dagwire.File, error) {
	source := task.Open(p.File)
	defer source.Close()
	return task.Save(source, "application/x-copy")
}

func burn(_ context.Context, task *dagwire.Task, p params) (int, error) {
	for start := time.Now(); time.Since(start) < p.Ms*time.Millisecond; {
	}
	return task.Attempt, nil
}
