package dagwire

import (
	"context"
	"math"
	"slices"
	"sync"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/protobuf/proto"
)

const (
	batchBytes = 1 << 20
	// Past this, handlers wait to send updates. Results are bounded by the worker's capacity.
	backlogBytes = 16 << 20
	// What an item costs beside its own bytes, in a message or in the queue.
	framingBytes = 8
	// Totals go beside the queue, so that a backlog of text cannot hold them up.
	usagesPerMessage = 256
)

// outbox queues what a worker has to say. It has one queue, so that no result overtakes its own
// attempt's updates.
type outbox struct {
	// filled has a token whenever the queue may hold something.
	filled chan struct{}

	mutex   sync.Mutex
	queue   []outgoing
	backlog int           // The bytes of the updates in the queue.
	room    chan struct{} // Closed, and dropped, when some of them leave. Nil if nobody waits.

	usages map[attemptKey]*dagwirev1.Update // The latest total of each attempt, until it is sent.

	streamLimit  int                 // How many bytes one stream is known to get past a proxy.
	sentBytes    int                 // At least as many as the current stream has carried.
	hasSentItems bool                // The current stream has carried some of the queue.
	awaited      map[attemptKey]bool // The results that it has carried, until they are acknowledged.
}

// outgoing is either an update or a result.
type outgoing struct {
	update *dagwirev1.Update
	result *dagwirev1.Result
	bytes  int
}

func newOutbox() *outbox {
	return &outbox{
		filled:      make(chan struct{}, 1),
		usages:      map[attemptKey]*dagwirev1.Update{},
		streamLimit: math.MaxInt,
		awaited:     map[attemptKey]bool{},
	}
}

func (o *outbox) addUpdate(ctx context.Context, update *dagwirev1.Update) error {
	item := outgoing{update: update, bytes: proto.Size(update) + framingBytes}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for o.backlog >= backlogBytes && ctx.Err() == nil {
		if o.room == nil {
			o.room = make(chan struct{})
		}
		room := o.room
		o.mutex.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
		}
		o.mutex.Lock()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	o.backlog += item.bytes
	o.push(item)
	return nil
}

// setUsage never waits, and counts after a cancel too.
func (o *outbox) setUsage(id *dagwirev1.AttemptId, total *dagwirev1.Usage) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.usages[keyOf(id)] = &dagwirev1.Update{Id: id, Kind: &dagwirev1.Update_Usage{Usage: total}}
	o.signal()
}

func (o *outbox) addResult(result *dagwirev1.Result) {
	item := outgoing{result: result, bytes: proto.Size(result) + framingBytes}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	delete(o.usages, keyOf(result.Id))
	o.push(item)
}

// beginStream drops the queued results, since all that are unacknowledged are then added again.
func (o *outbox) beginStream() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.queue = slices.DeleteFunc(o.queue, func(item outgoing) bool { return item.result != nil })
	o.sentBytes, o.hasSentItems = 0, false
	clear(o.awaited)
	o.signal()
}

// count notes a message that goes on the stream without passing through the queue.
func (o *outbox) count(request *dagwirev1.WorkRequest) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.sentBytes += proto.Size(request) + framingBytes
}

func (o *outbox) acknowledge(key attemptKey) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if delete(o.awaited, key); len(o.awaited) == 0 && len(o.queue) > 0 {
		o.signal()
	}
}

// isStreamFull says that the stream has no room for the next item, and all its results are safe.
func (o *outbox) isStreamFull() bool {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return len(o.queue) > 0 && !o.fits(o.queue[0]) && len(o.awaited) == 0
}

// fits lets any item be a stream's first, since only trying shows that it cannot pass.
func (o *outbox) fits(item outgoing) bool {
	return !o.hasSentItems || item.bytes <= o.streamLimit-o.sentBytes
}

// take gives as much as fits one message, or nil if there is nothing that this stream can carry.
func (o *outbox) take() *dagwirev1.WorkRequest {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if (len(o.queue) == 0 || !o.fits(o.queue[0])) && len(o.usages) == 0 {
		return nil
	}
	request := &dagwirev1.WorkRequest{}
	taken, bytes := 0, 0
	for _, item := range o.queue {
		if bytes += item.bytes; bytes >= batchBytes && taken > 0 || !o.fits(item) {
			o.signal()
			break
		}
		o.sentBytes, o.hasSentItems = o.sentBytes+item.bytes, true
		if taken++; item.result != nil {
			o.awaited[keyOf(item.result.Id)] = true
			request.Results = append(request.Results, item.result)
		} else {
			request.Updates = append(request.Updates, item.update)
			o.backlog -= item.bytes
		}
	}
	o.queue = slices.Delete(o.queue, 0, taken)
	room := usagesPerMessage
	for key, usage := range o.usages {
		if room--; room < 0 {
			o.signal()
			break
		}
		request.Updates = append(request.Updates, usage)
		o.sentBytes += proto.Size(usage) + framingBytes
		delete(o.usages, key)
	}
	o.sentBytes += framingBytes
	if o.room != nil {
		close(o.room)
		o.room = nil
	}
	return request
}

func (o *outbox) push(item outgoing) {
	o.queue = append(o.queue, item)
	o.signal()
}

func (o *outbox) signal() {
	select {
	case o.filled <- struct{}{}:
	default:
	}
}
