package dagwire

import (
	"context"
	"strings"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Get gives a run with all of its nodes and their outputs.
func (c *Client) Get(ctx context.Context, runID string) (*RunDetails, error) {
	first, states, err := c.runPages(ctx, runID)
	if err != nil {
		return nil, err
	}
	run, err := c.readRun(ctx, first)
	if err != nil {
		return nil, err
	}
	nodes, err := c.readNodes(ctx, runID, states)
	if err != nil {
		return nil, err
	}
	return &RunDetails{
		Run:          *run,
		Name:         first.Run.Name,
		Labels:       first.Run.Labels,
		Started:      readTime(first.Run.StartUnixMicros),
		Ended:        readTime(first.Run.EndUnixMicros),
		Usage:        readUsage(first.Usage),
		LastSequence: first.LastSequence,
		Nodes:        nodes,
	}, nil
}

// Wait gives a run once it has ended, is waiting or is paused.
func (c *Client) Wait(ctx context.Context, runID string) (*Run, error) {
	for {
		page, err := c.engine.GetRun(ctx, &dagwirev1.GetRunRequest{RunId: runID, PageSize: 1})
		if err != nil {
			return nil, err
		}
		if page.Run.Status != dagwirev1.RunStatus_RUN_STATUS_RUNNING {
			return c.readRun(ctx, page)
		}
		// Events only say when to look again: after a resume, an earlier one is out of date.
		for _, err := range c.Watch(ctx, runID, page.LastSequence, "workflow_paused") {
			if err != nil {
				return nil, err
			}
			break
		}
	}
}

// Output gives the output of a node that has ended or, if nodeID is empty, of its run.
func (c *Client) Output(ctx context.Context, runID, nodeID string) (JSON, error) {
	return c.readOutput(ctx, &dagwirev1.ReadOutputRequest{RunId: runID, NodeId: nodeID})
}

// Params gives the params that a node really got: with templates filled in, and "***" for secrets.
// The error is [ErrConflict] if it got none, as when it has not started.
func (c *Client) Params(ctx context.Context, runID, nodeID string) (JSON, error) {
	node, err := c.engine.GetNode(ctx, &dagwirev1.GetNodeRequest{RunId: runID, NodeId: nodeID})
	if err != nil {
		return "", err
	}
	if node.ParamsProblem != "" {
		return "", &Error{Reason: "NO_PARAMS", Message: node.ParamsProblem, kind: ErrConflict}
	}
	if stored := node.StoredParams; stored != nil {
		return c.readOutput(ctx, &dagwirev1.ReadOutputRequest{RunId: runID, ValueId: stored.ValueId})
	}
	return JSON(node.ParamsJson), nil
}

func (c *Client) runPages(ctx context.Context, runID string) (first *dagwirev1.GetRunResponse, states []*dagwirev1.NodeState, err error) {
	for page, err := range pages(func(token string) (*dagwirev1.GetRunResponse, error) {
		return c.engine.GetRun(ctx, &dagwirev1.GetRunRequest{RunId: runID, PageToken: token})
	}) {
		if err != nil {
			return nil, nil, err
		}
		if first == nil {
			first = page
		}
		states = append(states, page.Nodes...)
	}
	return first, states, nil
}

func (c *Client) readRun(ctx context.Context, page *dagwirev1.GetRunResponse) (*Run, error) {
	if err := c.inline(ctx, page.Run.RunId, page); err != nil {
		return nil, err
	}
	return &Run{
		ID:         page.Run.RunId,
		Status:     readRunStatus(page.Run.Status),
		Output:     JSON(page.OutputJson),
		Masked:     page.Masked,
		Failure:    readFailure(page.Error),
		FailedNode: page.FailedNode,
		NodeCount:  int(page.Run.NodeCount),
	}, nil
}

func (c *Client) readNodes(ctx context.Context, runID string, states []*dagwirev1.NodeState) (map[string]*Node, error) {
	nodes := make(map[string]*Node, len(states))
	for _, state := range states {
		if err := c.inline(ctx, runID, state); err != nil {
			return nil, err
		}
		nodes[state.Id] = readNode(state)
	}
	return nodes, nil
}

// inline fetches each large value that a message names as stored_X, and puts it in its X_json.
func (c *Client) inline(ctx context.Context, runID string, holder proto.Message) error {
	message := holder.ProtoReflect()
	fields := message.Descriptor().Fields()
	for at := range fields.Len() {
		stored := fields.Get(at)
		name, isStored := strings.CutPrefix(string(stored.Name()), "stored_")
		if !isStored || !message.Has(stored) {
			continue
		}
		inlined := fields.ByName(protoreflect.Name(name + "_json"))
		if inlined == nil {
			continue // It is for the engine's own use.
		}
		valueID := message.Get(stored).Message().Interface().(*dagwirev1.StoredValue).ValueId
		text, err := c.readOutput(ctx, &dagwirev1.ReadOutputRequest{RunId: runID, ValueId: valueID})
		if err != nil {
			return err
		}
		message.Set(inlined, protoreflect.ValueOfString(string(text)))
		message.Clear(stored)
	}
	return nil
}

func (c *Client) readOutput(ctx context.Context, request *dagwirev1.ReadOutputRequest) (JSON, error) {
	var text strings.Builder
	fromStart := func(ctx context.Context, request *dagwirev1.ReadOutputRequest, options ...grpc.CallOption) (dagwirev1.EngineService_ReadOutputClient, error) {
		text.Reset()
		return c.engine.ReadOutput(ctx, request, options...)
	}
	for response, err := range follow(ctx, c.connection, fromStart, request) {
		if err != nil {
			return "", err
		}
		text.Write(response.Chunk)
	}
	return JSON(text.String()), nil
}
