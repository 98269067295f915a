package dagwire

import (
	"context"
	"fmt"
	"iter"
	"os"
	"os/user"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
)

// Approval is a human node's request, which waits for an answer.
type Approval struct {
	ID        string
	RunID     string
	NodeID    string
	Name      string // The name of the run's graph.
	Prompt    string
	Context   JSON
	Schema    JSON     // Of the data that an approval must bring; empty if it needs none.
	Approvers []string // Empty if anyone may answer.
	Asked     time.Time
	Due       time.Time // Zero if it never times out.
}

// Inbox says which requests to list. The zero value is all of them.
type Inbox struct {
	RunID    string // Only this run's.
	Approver string // Only those that this person may answer.
}

// Answer is what comes with a decision. Every field is optional.
type Answer struct {
	// By defaults to the OS user's name. A named token answers in its own.
	By      string
	Comment string
	// Data must fit the request's schema.
	Data any
	// ApprovalID makes the answer count for that request, and never for a later one.
	ApprovalID string
}

// Approvals gives the open requests, oldest run first, fetching pages as needed.
func (c *Client) Approvals(ctx context.Context, inbox Inbox) iter.Seq2[*Approval, error] {
	listing := pages(func(token string) (*dagwirev1.ListApprovalsResponse, error) {
		request := &dagwirev1.ListApprovalsRequest{RunId: inbox.RunID, Approver: inbox.Approver, PageToken: token}
		return c.engine.ListApprovals(ctx, request)
	})
	return flatten(listing, (*dagwirev1.ListApprovalsResponse).GetApprovals, func(raw *dagwirev1.Approval) (*Approval, error) {
		if err := c.inline(ctx, raw.RunId, raw.Request); err != nil {
			return nil, err
		}
		return &Approval{
			ID:        raw.Request.ApprovalId,
			RunID:     raw.RunId,
			NodeID:    raw.NodeId,
			Name:      raw.Name,
			Prompt:    raw.Request.Prompt,
			Context:   JSON(raw.Request.ContextJson),
			Schema:    JSON(raw.Request.SchemaJson),
			Approvers: raw.Request.Approvers,
			Asked:     readTime(raw.TimeUnixMicros),
			Due:       readTime(raw.Request.DueUnixMicros),
		}, nil
	})
}

// Approve completes a human node, and gives the run's status.
func (c *Client) Approve(ctx context.Context, runID, nodeID string, answer Answer) (Status, error) {
	return c.respond(ctx, runID, nodeID, dagwirev1.Decision_DECISION_APPROVE, answer)
}

// Reject fails a human node with the reason REJECTED, and gives the run's status.
func (c *Client) Reject(ctx context.Context, runID, nodeID string, answer Answer) (Status, error) {
	return c.respond(ctx, runID, nodeID, dagwirev1.Decision_DECISION_REJECT, answer)
}

func (c *Client) respond(ctx context.Context, runID, nodeID string, decision dagwirev1.Decision, answer Answer) (Status, error) {
	data, err := encode("data", answer.Data)
	if err != nil {
		return "", invalidRequest("%v", err)
	}
	if answer.By == "" {
		answer.By = userName()
	}
	return statusOf(c.engine.RespondApproval(ctx, &dagwirev1.RespondApprovalRequest{
		RunId:      runID,
		NodeId:     nodeID,
		ApprovalId: answer.ApprovalID,
		Decision:   decision,
		Responder:  answer.By,
		Comment:    answer.Comment,
		DataJson:   string(data),
	}))
}

func userName() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return fmt.Sprint("uid ", os.Getuid()) // A container may run as a user who has no name.
}
