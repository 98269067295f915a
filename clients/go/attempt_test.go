package dagwire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
)

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("while marshalling") }

func giving(output any, err error) Handler {
	return func(context.Context, *Task) (any, error) { return output, err }
}

func TestWhateverAHandlerDoesFailsOnlyItsAttempt(t *testing.T) {
	cases := map[string]struct {
		handler         Handler
		reason, message string
	}{
		"panic":         {func(context.Context, *Task) (any, error) { panic("boom\xff") }, "", "panic: boom\uFFFD"},
		"goexit":        {func(context.Context, *Task) (any, error) { runtime.Goexit(); return nil, nil }, "", "exited"},
		"marshaller":    {giving(explosive{}, nil), "", "while marshalling"},
		"typed nil":     {giving(nil, (*NodeError)(nil)), "", "nil pointer"},
		"bad text":      {giving(nil, &NodeError{Reason: "A\xff", Message: "b\xff"}), "A\uFFFD", "b\uFFFD"},
		"long text":     {giving(nil, errors.New(strings.Repeat("✓", 2<<20))), "", "✓✓"},
		"wrapped":       {giving(nil, fmt.Errorf("outer: %w", &NodeError{Reason: "OWN"})), "OWN", "outer: OWN"},
		"not JSON":      {giving(math.NaN(), nil), "INVALID_OUTPUT", "NaN"},
		"raw garbage":   {giving(JSON("\"\xff\""), nil), "INVALID_OUTPUT", "UTF-8"},
		"not UTF-8":     {giving(map[string]any{"a": []struct{ B string }{{"\xff"}}}, nil), "INVALID_OUTPUT", "UTF-8"},
		"engine's word": {giving(nil, errInterrupted), "INTERRUPTED", "shut down"},
		"too large":     {giving(strings.Repeat("x", 2<<20), nil), "LIMIT_EXCEEDED", "2097154 bytes"},
		"metadata": {func(_ context.Context, task *Task) (any, error) {
			task.SetMetadata("k", strings.Repeat("x", metadataBytes))
			return nil, nil
		}, "LIMIT_EXCEEDED", "metadata"},
		"params": {func(ctx context.Context, task *Task) (any, error) {
			task.Params = "9223372036854775808"
			return Typed(func(_ context.Context, _ *Task, n int64) (int64, error) { return n, nil })(ctx, task)
		}, "INVALID_PARAMS", "9223372036854775808"},
	}
	stream := startWorker(t, Worker{}, func(ctx context.Context, task *Task) (any, error) {
		return cases[task.NodeID].handler(ctx, task)
	}).welcome(never)
	for name, want := range cases {
		stream.assign(name)
		result, _ := stream.result()
		got := result.Failure
		equal(t, got.GetCause(), dagwirev1.FailureCause_FAILURE_CAUSE_HANDLER)
		if got.GetReason() != want.reason || !strings.Contains(got.GetMessage(), want.message) || result.OutputJson != nil {
			t.Errorf("%s: got %.200v", name, result)
		}
	}
}

func TestAnOutputThatComesAfterTheTimeoutIsATimeout(t *testing.T) {
	stream := startWorker(t, Worker{}, func(ctx context.Context, _ *Task) (any, error) {
		<-ctx.Done()
		return "late", nil
	}).welcome(never)
	stream.say(&dagwirev1.WorkResponse{Assignments: []*dagwirev1.Assignment{{Id: idOf("a"), Type: "work", TimeoutMs: 0.5}}})
	result, _ := stream.result()
	equal(t, result.Failure.GetReason(), "TIMEOUT")
	equal(t, result.Failure.GetCause(), dagwirev1.FailureCause_FAILURE_CAUSE_TIMEOUT)
}

func TestAReplacementCharacterThatWasMeantIsKept(t *testing.T) {
	text, err := encode("output", []any{"\uFFFD", JSON(`"\ufffd"`), nil, []byte{0xff}})
	equal(t, err, nil)
	equal(t, string(text), "[\"\uFFFD\","+`"\ufffd",null,"/w=="]`)
}

func TestANodeErrorSetsTheTermsOfTheRetry(t *testing.T) {
	failure := writeFailure(&NodeError{Permanent: true, RetryAfter: 1500 * time.Microsecond})
	equal(t, failure.Permanent, true)
	equal(t, failure.RetryAfterMs, 1.5)
}

func TestStreamedTextIsWholeAndValidHoweverItIsCut(t *testing.T) {
	long := strings.Repeat("a🌍", chunkBytes)
	stream := startWorker(t, Worker{}, func(_ context.Context, task *Task) (any, error) {
		for _, each := range []byte("é🌍\xffz") {
			task.Stream("").Write([]byte{each})
		}
		task.Progress(math.NaN(), "\xff")
		return io.WriteString(task.Stream(""), long+"\xf0\x9f")
	}).welcome(never)
	stream.assign("a")
	_, updates := stream.result()
	var text strings.Builder
	for _, update := range updates {
		text.WriteString(update.GetOutput().GetText())
		if progress := update.GetProgress(); progress != nil {
			equal(t, progress.Fraction, nil)
		}
	}
	equal(t, text.String() == "é🌍\uFFFDz"+long+"\uFFFD", true)
}

func TestAnEndlessWriterIsStoppedJustPastTheLimit(t *testing.T) {
	stream := startWorker(t, Worker{}, func(_ context.Context, task *Task) (any, error) {
		for chunk := make([]byte, chunkBytes); ; {
			if _, err := task.Stream("").Write(chunk); err != nil {
				return nil, err
			}
		}
	}).welcome(never)
	stream.assign("a")
	result, updates := stream.result()
	equal(t, result.Failure.GetReason(), "LIMIT_EXCEEDED")
	equal(t, len(updates), 20<<20/chunkBytes+1)
}

type logLines chan string

func (lines logLines) Write(line []byte) (int, error) {
	lines <- string(line)
	return len(line), nil
}

func TestAPanicsValueGoesToTheServerAndNotToTheLog(t *testing.T) {
	lines := make(logLines, 100)
	log := slog.New(slog.NewTextHandler(lines, &slog.HandlerOptions{Level: slog.LevelError}))
	stream := startWorker(t, Worker{Logger: log}, func(context.Context, *Task) (any, error) {
		panic("hunter2")
	}).welcome(never)
	stream.assign("a")
	result, _ := stream.result()
	equal(t, result.Failure.Message, "panic: hunter2")
	traceback := result.Failure.Traceback
	equal(t, strings.HasPrefix(traceback, "panic(") && strings.Contains(traceback, "attempt_test.go"), true)
	line := <-lines
	equal(t, strings.Contains(line, "type=string") && strings.Contains(line, "attempt_test.go"), true)
	equal(t, strings.Contains(line, "hunter2"), false)
}

func TestACutIsMarkedAndSplitsNoCharacter(t *testing.T) {
	equal(t, clip("abé", 4), "abé")
	equal(t, clip("abécd", 3), "ab... (3 more characters)")
}
