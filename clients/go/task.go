package dagwire

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"dagwire.invalid/dagwire/dagwirev1"
)

const (
	chunkBytes   = 32 << 10
	messageBytes = 16 << 10 // As much as the server keeps of a message, whatever its alphabet.
	nameBytes    = 1 << 10  // The same, for a reason or a channel.
)

// Task is one attempt of one node. Its methods work from any goroutine, until the handler returns.
type Task struct {
	RunID   string
	NodeID  string
	Type    string
	Attempt int // From 1.
	// Key is the same for every attempt of this node and for nothing else: an idempotency key.
	Key string
	// Params has its templates filled in, and fits the type's schema.
	Params JSON
	// Inputs is what the nodes that this one waited for left, by id. Skipped nodes are absent.
	Inputs map[string]Input
	// Idempotent says whether the node may be repeated when an attempt's outcome is unknown.
	Idempotent bool
	// HasCostBudget says whether the run relies on [Task.Spend] being told the cost.
	HasCostBudget bool
	// Traceparent is the W3C trace context of the attempt; empty if the server does not trace.
	Traceparent string

	id     *dagwirev1.AttemptId
	ctx    context.Context
	outbox *outbox
	terms  *dagwirev1.Welcome
	files  func() (*Client, error)

	mutex    sync.Mutex
	metadata map[string]any
	usage    *dagwirev1.Usage

	writing    sync.Mutex        // Apart from mutex, since a write may wait for room.
	unfinished map[string][]byte // By channel: the start of a character whose end is yet to come.
	streamed   uint64
}

// Input is what an upstream node left.
type Input struct {
	// Output fails to decode if it is over value_bytes: pass the parts that you need in params.
	Output   JSON
	Metadata JSON
}

func newTask(ctx context.Context, assignment *dagwirev1.Assignment, outbox *outbox, terms *dagwirev1.Welcome) *Task {
	inputs := make(map[string]Input, len(assignment.Inputs))
	for id, input := range assignment.Inputs {
		inputs[id] = Input{JSON(input.OutputJson), JSON(input.MetadataJson)}
	}
	return &Task{
		RunID:         assignment.Id.RunId,
		NodeID:        assignment.Id.NodeId,
		Type:          assignment.Type,
		Attempt:       int(assignment.Id.Attempt),
		Key:           assignment.Key,
		Params:        JSON(assignment.ParamsJson),
		Inputs:        inputs,
		Idempotent:    assignment.Idempotent,
		HasCostBudget: assignment.HasCostBudget,
		Traceparent:   assignment.Traceparent,
		id:            assignment.Id,
		ctx:           ctx,
		outbox:        outbox,
		terms:         terms,
	}
}

// SetMetadata stores a value beside the output.
func (t *Task) SetMetadata(key string, value any) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.metadata == nil {
		t.metadata = map[string]any{}
	}
	t.metadata[key] = value
}

// Spend adds to what the node has used, which counts against the run's budget.
func (t *Task) Spend(usage Usage) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.usage = &dagwirev1.Usage{
		InputTokens:  t.usage.GetInputTokens() + usage.InputTokens,
		OutputTokens: t.usage.GetOutputTokens() + usage.OutputTokens,
		Cost:         t.usage.GetCost() + usage.Cost,
	}
	t.outbox.setUsage(t.id, t.usage)
}

func (t *Task) resendUsage() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.usage != nil {
		t.outbox.setUsage(t.id, t.usage)
	}
}

// Progress tells watchers how far the node is, from 0 to 1. A negative fraction is unknown.
func (t *Task) Progress(fraction float64, message string) {
	progress := &dagwirev1.NodeProgress{Message: clip(message, messageBytes)}
	if fraction = min(fraction, 1); fraction >= 0 {
		progress.Fraction = &fraction
	}
	_ = t.outbox.addUpdate(t.ctx, &dagwirev1.Update{Id: t.id, Kind: &dagwirev1.Update_Progress{Progress: progress}})
}

// Stream gives a writer whose text goes to watchers, on a channel that defaults to "output". Bytes
// that are not UTF-8 become U+FFFD. A write waits while the worker has too much left to send, and
// fails once the handler's context has ended or the attempt has passed the server's limit.
func (t *Task) Stream(channel string) io.Writer {
	return streamWriter{t, cmp.Or(clip(channel, nameBytes), "output")}
}

type streamWriter struct {
	task    *Task
	channel string
}

func (w streamWriter) Write(data []byte) (int, error) {
	t := w.task
	t.writing.Lock()
	defer t.writing.Unlock()
	if t.unfinished == nil {
		t.unfinished = map[string][]byte{}
	}
	for at := 0; at < len(data); at += chunkBytes {
		chunk := append(t.unfinished[w.channel], data[at:min(at+chunkBytes, len(data))]...)
		whole := wholeCharacters(chunk)
		if err := t.stream(w.channel, chunk[:whole]); err != nil {
			return at, err
		}
		t.unfinished[w.channel] = chunk[whole:]
	}
	return len(data), nil
}

// stream does send the chunk that passes the limit, so that the server fails the attempt.
func (t *Task) stream(channel string, chunk []byte) error {
	if limit := t.terms.StreamBytes; t.streamed > limit {
		return overLimit("streamed output", t.streamed, limit)
	}
	if len(chunk) == 0 {
		return nil
	}
	output := &dagwirev1.NodeOutput{Channel: channel, Text: validText(string(chunk))}
	t.streamed += uint64(len(output.Text))
	return t.outbox.addUpdate(t.ctx, &dagwirev1.Update{Id: t.id, Kind: &dagwirev1.Update_Output{Output: output}})
}

// flush sends the characters that were begun and never finished.
func (t *Task) flush() {
	t.writing.Lock()
	defer t.writing.Unlock()
	for channel, rest := range t.unfinished {
		_ = t.stream(channel, rest)
	}
}

// wholeCharacters is the length of text without a last character that is only begun.
func wholeCharacters(text []byte) int {
	for at := max(len(text)-utf8.UTFMax+1, 0); at < len(text); at++ {
		if !utf8.FullRune(text[at:]) {
			return at
		}
	}
	return len(text)
}

// validText matters since protobuf refuses to send a whole message for one bad string.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// clip marks its cut, so that the server masks the start of a secret that it has cut in two.
func clip(text string, bytes int) string {
	if len(text) <= bytes {
		return validText(text)
	}
	end := wholeCharacters([]byte(text[:bytes]))
	return fmt.Sprintf("%s... (%d more characters)", validText(text[:end]), utf8.RuneCountInString(text[end:]))
}

func overLimit(what string, size, limit uint64) error {
	message := fmt.Sprintf("the %s is %d bytes, over the limit of %d", what, size, limit)
	return &NodeError{Reason: "LIMIT_EXCEEDED", Message: message, Permanent: true}
}
