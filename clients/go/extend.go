package dagwire

import (
	"context"

	"dagwire.invalid/dagwire/dagwirev1"
)

// Addition is what to add to an open run.
type Addition struct {
	// Graph has only nodes and edges, in any form that [Plan] takes. It may be nil with Close.
	Graph any
	// Close makes the run take no more nodes, so that it ends once all have settled.
	Close bool
	// NoWait returns as soon as the nodes are on disk, without their results.
	NoWait bool
	// RequestID makes the same addition count once, from any process.
	RequestID string
}

// Extension is what became of an [Addition].
type Extension struct {
	Status    Status           // The run's.
	Nodes     map[string]*Node // The new ones; empty with NoWait.
	NodeCount int              // How many were added.
}

// Extend adds nodes to an open run, all or none, and waits until they have settled or, with Close,
// until the run has ended. The wait ends sooner if the run is paused or needs a person.
func (c *Client) Extend(ctx context.Context, runID string, addition Addition) (*Extension, error) {
	request := &dagwirev1.ExtendGraphRequest{
		RunId:     runID,
		Close:     addition.Close,
		Wait:      !addition.NoWait,
		RequestId: addition.RequestID,
	}
	switch graph := addition.Graph.(type) {
	case nil:
	case *dagwirev1.TaskGraph:
		request.Source = &dagwirev1.ExtendGraphRequest_Graph{Graph: graph}
	default:
		text, err := document(graph)
		if err != nil {
			return nil, err
		}
		request.Source = &dagwirev1.ExtendGraphRequest_Document{Document: text}
	}
	response, err := c.engine.ExtendGraph(ctx, request)
	if err != nil {
		return nil, err
	}
	states, err := c.addedNodes(ctx, runID, response)
	if err != nil {
		return nil, err
	}
	nodes, err := c.readNodes(ctx, runID, states)
	if err != nil {
		return nil, err
	}
	return &Extension{readRunStatus(response.Status), nodes, int(response.NodeCount)}, nil
}

// addedNodes fetches those that the response had no room for. They were all added at once, so the
// rest follow the last one that it has.
func (c *Client) addedNodes(ctx context.Context, runID string, response *dagwirev1.ExtendGraphResponse) ([]*dagwirev1.NodeState, error) {
	states, count := response.Nodes, int(response.NodeCount)
	if len(states) == 0 || len(states) == count {
		return states, nil
	}
	_, all, err := c.runPages(ctx, runID)
	for at, state := range all {
		if state.Id == states[len(states)-1].Id {
			rest := all[at+1:]
			return append(states, rest[:min(len(rest), count-len(states))]...), nil
		}
	}
	return states, err
}
