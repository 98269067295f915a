package dagwire

import (
	"context"
	"iter"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/protobuf/proto"
)

// Event is one fact about a run.
type Event struct {
	RunID    string
	Sequence uint64 // 1, 2, 3... within the run.
	Time     time.Time
	NodeID   string // Empty in an event about the whole run.
	Attempt  int
	Kind     string // Such as "node_completed". One that only a newer server knows is "unknown".
	// Detail is the kind's message, such as a *dagwirev1.NodeCompleted, with its large values
	// already fetched. It is nil if the kind is unknown.
	Detail proto.Message
}

// Output gives the output of the node or run that has ended, or nothing for other kinds.
func (e *Event) Output() JSON {
	if detail, has := e.Detail.(interface{ GetOutputJson() string }); has {
		return JSON(detail.GetOutputJson())
	}
	return ""
}

// Feed says which events of all runs to watch. The zero value is every event from now on.
type Feed struct {
	Name        string            // Only the runs of graphs with this name.
	Labels      map[string]string // Only runs with all of these.
	Kinds       []string          // Only events of these kinds.
	FromStart   bool              // Start from the oldest stored event.
	ResumeToken string            // Go on after the [Batch] that had it.
}

// Batch is the events that arrived together, and the place after them.
type Batch struct {
	Events      []*Event
	ResumeToken string
}

// Watch gives a run's events after a sequence, each once and in order, until the run ends. It
// reconnects and resumes by itself. If kinds are given, it leaves the others out.
func (c *Client) Watch(ctx context.Context, runID string, after uint64, kinds ...string) iter.Seq2[*Event, error] {
	if runID == "" {
		// On the wire it means all runs, which a caller with an unset variable does not want.
		return failed[*Event](invalidRequest("the run id is empty"))
	}
	responses := c.watch(ctx, &dagwirev1.WatchEventsRequest{RunId: runID, AfterSequence: after, Kinds: kinds})
	return flatten(responses, (*dagwirev1.WatchEventsResponse).GetEvents, func(raw *dagwirev1.WorkflowEvent) (*Event, error) {
		return c.readEvent(ctx, raw)
	})
}

// WatchAll is [Client.Watch] for all runs, without end. An empty batch marks its start, and
// others keep the token fresh while it is idle.
func (c *Client) WatchAll(ctx context.Context, feed Feed) iter.Seq2[*Batch, error] {
	responses := c.watch(ctx, &dagwirev1.WatchEventsRequest{
		Name:        feed.Name,
		Labels:      feed.Labels,
		Kinds:       feed.Kinds,
		FromStart:   feed.FromStart,
		ResumeToken: feed.ResumeToken,
	})
	return func(yield func(*Batch, error) bool) {
		for response, err := range responses {
			var batch *Batch
			if err == nil {
				batch, err = c.readBatch(ctx, response)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

func (c *Client) watch(ctx context.Context, start *dagwirev1.WatchEventsRequest) iter.Seq2[*dagwirev1.WatchEventsResponse, error] {
	return func(yield func(*dagwirev1.WatchEventsResponse, error) bool) {
		cursor := proto.CloneOf(start)
		for response, err := range follow(ctx, c.connection, c.engine.WatchEvents, cursor) {
			if token := response.GetResumeToken(); token != "" {
				cursor.ResumeToken, cursor.FromStart = token, false
			} else if events := response.GetEvents(); len(events) > 0 {
				cursor.AfterSequence = events[len(events)-1].Sequence
			}
			if !yield(response, err) {
				return
			}
		}
	}
}

func (c *Client) readBatch(ctx context.Context, response *dagwirev1.WatchEventsResponse) (*Batch, error) {
	batch := &Batch{ResumeToken: response.ResumeToken}
	for _, raw := range response.Events {
		event, err := c.readEvent(ctx, raw)
		if err != nil {
			return nil, err
		}
		batch.Events = append(batch.Events, event)
	}
	return batch, nil
}

func (c *Client) readEvent(ctx context.Context, raw *dagwirev1.WorkflowEvent) (*Event, error) {
	event := &Event{
		RunID:    raw.RunId,
		Sequence: raw.Sequence,
		Time:     readTime(raw.TimeUnixMicros),
		NodeID:   raw.NodeId,
		Attempt:  int(raw.Attempt),
		Kind:     "unknown",
	}
	message := raw.ProtoReflect()
	if kind := message.WhichOneof(message.Descriptor().Oneofs().ByName("kind")); kind != nil {
		event.Kind, event.Detail = string(kind.Name()), message.Get(kind).Message().Interface()
		if err := c.inline(ctx, raw.RunId, event.Detail); err != nil {
			return nil, err
		}
	}
	return event, nil
}
