package dagwire

import (
	"context"
	"strings"
	"testing"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/protobuf/proto"
)

func TestResultsShareMessagesUpToTheLimitAndALargerOneGoesAlone(t *testing.T) {
	o := newOutbox()
	for _, size := range []int{batchBytes / 3, batchBytes / 3, batchBytes / 3, 2 * batchBytes, 1, 1, 1} {
		o.addResult(&dagwirev1.Result{OutputJson: make([]byte, size)})
	}
	for _, count := range []int{2, 1, 1, 3} {
		<-o.filled
		request := o.take()
		equal(t, len(request.Results), count)
		equal(t, count == 1 || proto.Size(request) < batchBytes, true)
	}
	equal(t, o.take(), nil)
}

func TestOnlyTheLatestTotalIsSentAndAgainOnANewStream(t *testing.T) {
	l := newWorkload(context.Background(), nil, nil)
	task := newTask(l.ctx, &dagwirev1.Assignment{Id: idOf("a")}, l.outbox, nil)
	l.held[keyOf(task.id)] = &holding{id: task.id, task: task}
	task.Spend(Usage{Cost: 1})
	task.Spend(Usage{Cost: 2})
	for range 2 {
		updates := l.outbox.take().Updates
		equal(t, len(updates), 1)
		equal(t, updates[0].GetUsage().Cost, 3)
		equal(t, l.outbox.take(), nil)
		l.reopen()
	}
}

func TestAnUpdateWaitsForRoomOrForItsContext(t *testing.T) {
	o := newOutbox()
	output := &dagwirev1.NodeOutput{Text: strings.Repeat("x", backlogBytes)}
	update := &dagwirev1.Update{Kind: &dagwirev1.Update_Output{Output: output}}
	equal(t, o.addUpdate(context.Background(), update), nil)

	brief, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	equal(t, o.addUpdate(brief, update), context.DeadlineExceeded)

	go o.take()
	equal(t, o.addUpdate(context.Background(), update), nil)
}
