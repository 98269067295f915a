package dagwire

import (
	"context"

	"dagwire.invalid/dagwire/dagwirev1"
)

// Cancellation says how to cancel. The zero value cancels a whole run.
type Cancellation struct {
	NodeID string // Cancel only this node.
	Reason string // It goes into the events.
	Force  bool   // Cancel the run's finally nodes too.
}

// Cancel cancels a run or one node, and gives the run's status, which stays [Running] while its
// finally nodes run.
func (c *Client) Cancel(ctx context.Context, runID string, how Cancellation) (Status, error) {
	if how.NodeID == "" {
		return statusOf(c.engine.CancelRun(ctx, &dagwirev1.CancelRunRequest{RunId: runID, Reason: how.Reason, Force: how.Force}))
	}
	if how.Force {
		return "", invalidRequest("Force is for a whole run, not a node")
	}
	return statusOf(c.engine.CancelNode(ctx, &dagwirev1.CancelNodeRequest{RunId: runID, NodeId: how.NodeID, Reason: how.Reason}))
}

// Pause lets running nodes finish and starts no more, and gives the run's status.
func (c *Client) Pause(ctx context.Context, runID, reason string) (Status, error) {
	return statusOf(c.engine.PauseRun(ctx, &dagwirev1.PauseRunRequest{RunId: runID, Reason: reason}))
}

// Resume lets a paused run go on, and gives its status.
func (c *Client) Resume(ctx context.Context, runID string) (Status, error) {
	return statusOf(c.engine.ResumeRun(ctx, &dagwirev1.ResumeRunRequest{RunId: runID}))
}

func statusOf(response interface{ GetStatus() dagwirev1.RunStatus }, err error) (Status, error) {
	if err != nil {
		return "", err
	}
	return readRunStatus(response.GetStatus()), nil
}
