package main

import (
	"errors"

	"dagwire.invalid/dagwire"
	"dagwire.invalid/dagwire/dagwirev1"
)

type object = map[string]any

var errorTypes = map[error]string{
	dagwire.ErrInvalidRequest:   "invalid_request",
	dagwire.ErrNotFound:         "not_found",
	dagwire.ErrConflict:         "conflict",
	dagwire.ErrUnauthenticated:  "authentication",
	dagwire.ErrPermissionDenied: "permission_denied",
	dagwire.ErrOverloaded:       "overloaded",
	dagwire.ErrUnavailable:      "unavailable",
}

func describeError(err error) object {
	described := object{"message": err.Error()}
	for kind, name := range errorTypes {
		if errors.Is(err, kind) {
			described["type"] = name
		}
	}
	if failure, ok := errors.AsType[*dagwire.Error](err); ok {
		described["reason"] = failure.Reason
	}
	if refusal, ok := errors.AsType[*dagwire.GraphError](err); ok {
		described["type"], described["faults"] = "invalid_graph", refusal.Faults
	}
	return described
}

func describe(result any) any {
	switch r := result.(type) {
	case *dagwire.Run:
		return describeRun(r)
	case *dagwire.RunDetails:
		run := describeRun(&r.Run)
		run["nodes"] = describeNodes(r.Nodes)
		return run
	case *dagwire.Extension:
		return object{"status": r.Status, "nodes": describeNodes(r.Nodes)}
	case *dagwire.Approval:
		return object{"run_id": r.RunID, "node_id": r.NodeID, "prompt": r.Prompt, "context": r.Context}
	case *dagwire.Event:
		return describeEvent(r)
	case *dagwire.Validation:
		layers := make([][]string, len(r.Layers))
		for at, layer := range r.Layers {
			for _, node := range layer {
				layers[at] = append(layers[at], node.Id)
			}
		}
		return object{"valid": len(r.Faults) == 0, "faults": r.Faults, "layers": layers}
	}
	return result
}

func describeRun(run *dagwire.Run) object {
	return object{"id": run.ID, "status": run.Status, "output": run.Output, "error": run.Failure, "failed_node": run.FailedNode}
}

func describeNodes(nodes map[string]*dagwire.Node) object {
	described := object{}
	for id, node := range nodes {
		described[id] = object{
			"status":   node.Status,
			"output":   node.Output,
			"error":    node.Failure,
			"attempts": node.Attempts,
			"metadata": node.Metadata,
		}
	}
	return described
}

func describeEvent(event *dagwire.Event) object {
	described := object{
		"sequence": event.Sequence,
		"kind":     event.Kind,
		"node_id":  event.NodeID,
		"attempt":  event.Attempt,
		"output":   event.Output(),
	}
	switch detail := event.Detail.(type) {
	case *dagwirev1.NodeOutput:
		described["channel"], described["text"] = detail.Channel, detail.Text
	case *dagwirev1.NodeProgress:
		described["fraction"], described["message"] = detail.Fraction, detail.Message
	case interface{ GetError() *dagwirev1.Error }:
		described["error"] = detail.GetError()
	case interface{ GetMessage() string }:
		described["message"] = detail.GetMessage()
	}
	return described
}
