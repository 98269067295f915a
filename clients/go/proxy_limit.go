package dagwire

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const (
	smallestLimitBytes = 16 << 10
	// A larger limit cuts streams so seldom that it is only looked for to explain a larger result.
	largestLimitBytes = 16 << 20
	// Heartbeats and totals may go before a result.
	slackBytes   = 1 << 10
	probeTimeout = 5 * time.Second
)

// adaptToProxy finds out whether a proxy reset the last stream for its size. If so, it sets the
// outbox's limit, and fails the results that no stream can carry. No stream may be open meanwhile.
//
// nginx counts all that a stream sends as one request's body. Once the response has begun, it can
// only reset the stream, as it does for any other fault. A call with no answer yet is told why.
func adaptToProxy(ctx context.Context, channel *grpc.ClientConn, l *workload, helloBytes int) {
	results, largest := l.results(), 0
	slices.SortFunc(results, func(a, b *dagwirev1.Result) int { return cmp.Compare(proto.Size(a), proto.Size(b)) })
	if len(results) > 0 {
		largest = proto.Size(results[len(results)-1])
	}
	size := min(l.outbox.sentBytes, largestLimitBytes+largest)
	if size < smallestLimitBytes || !isRefusedByProxy(ctx, channel, size) {
		return
	}
	for size /= 2; size > smallestLimitBytes && isRefusedByProxy(ctx, channel, size); {
		size /= 2
	}
	l.outbox.streamLimit = size
	l.log.Warn("a proxy limits the size of streams", "bytes_per_stream", size)

	isOver := false
	for _, result := range results {
		needed := helloBytes + proto.Size(result) + slackBytes
		if isOver = isOver || needed > size && isRefusedByProxy(ctx, channel, needed); isOver {
			message := fmt.Sprintf("the result is %d bytes, %s", proto.Size(result), proxyLimit)
			failure := writeFailure(&NodeError{Reason: "LIMIT_EXCEEDED", Message: message, Permanent: true})
			l.replace(&dagwirev1.Result{Id: result.Id, Failure: failure, Usage: result.Usage})
		}
	}
}

// isRefusedByProxy sends so many bytes without a Hello. A server that gets them turns them down,
// and nothing changes.
func isRefusedByProxy(ctx context.Context, channel *grpc.ClientConn, size int) bool {
	ctx, hangUp := context.WithTimeout(ctx, probeTimeout)
	defer hangUp()
	stream, err := dagwirev1.NewWorkerServiceClient(channel).Work(ctx)
	if err == nil {
		_ = stream.Send(&dagwirev1.WorkRequest{Results: []*dagwirev1.Result{{OutputJson: make([]byte, size)}}})
		_, err = stream.Recv()
	}
	return isTooLargeForProxy(err)
}
