package dagwire

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// connection is a gRPC channel whose calls outlast a server's restart, and give typed errors.
type connection struct {
	*grpc.ClientConn
	endpoint *endpoint
	closed   atomic.Bool
}

// Invoke makes every unary call of the generated stub.
func (c *connection) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	request = withRequestID(request.(proto.Message))
	var trouble outage
	for {
		failure := c.ClientConn.Invoke(ctx, method, request, response, options...)
		if failure == nil {
			return nil
		}
		if err := c.awaitResend(ctx, failure, &trouble); err != nil {
			return err
		}
	}
}

// awaitResend returns nil when a call should be sent again, or else what its caller should see.
func (c *connection) awaitResend(ctx context.Context, failure error, trouble *outage) error {
	err := c.explain(ctx, failure)
	if passing, ok := errors.AsType[*Error](err); ok && (passing.kind == ErrUnavailable || passing.kind == ErrOverloaded) {
		pause, lasted := trouble.next(passing.retryAfter)
		if c.endpoint.reached.Load() && lasted <= c.endpoint.RetryFor {
			return sleep(ctx, pause)
		}
	}
	return err
}

// explain gives the error that the caller of a failed call should see.
func (c *connection) explain(ctx context.Context, failure error) error {
	if deadline, set := ctx.Deadline(); set && !time.Now().Before(deadline) {
		return context.DeadlineExceeded // The server can notice it before the context's timer.
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if c.closed.Load() {
		return &Error{Reason: "CLIENT_CLOSED", Message: "the client is closed", kind: ErrClosed}
	}
	return readStatus(failure, c.endpoint.Address)
}

// withRequestID makes a request that changes something safe to resend. The caller's own message
// is left alone, since it may be sent again as a new request.
func withRequestID(request proto.Message) proto.Message {
	field := request.ProtoReflect().Descriptor().Fields().ByName("request_id")
	if field == nil || request.ProtoReflect().Has(field) {
		return request
	}
	request = proto.Clone(request)
	request.ProtoReflect().Set(field, protoreflect.ValueOfString(newID()))
	return request
}

// newID is ordered by time, so that the server appends to its index of them.
func newID() string {
	var random [8]byte
	_, _ = rand.Read(random[:])
	return fmt.Sprintf("%016x%x", time.Now().UnixNano(), random)
}

// streamMethod is a generated client's method that gives a stream of responses.
type streamMethod[Request, Response any] = func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error)

// follow gives a stream's responses. After an outage it sends the request again as it then is, so a
// reader can move it on.
func follow[Request proto.Message, Response any](ctx context.Context, c *connection, open streamMethod[Request, Response], request Request) iter.Seq2[*Response, error] {
	return func(yield func(*Response, error) bool) {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		var trouble outage
		for {
			start := proto.CloneOf(request)
			stream, failure := open(ctx, start)
			for failure == nil {
				var response *Response
				if response, failure = stream.Recv(); failure == nil && !yield(response, nil) {
					return
				}
			}
			if failure == io.EOF && stream != nil {
				return
			}
			// A stream that only answers, and gets no further, has not ended the outage.
			if !proto.Equal(request, start) {
				trouble = outage{}
			}
			if err := c.awaitResend(ctx, failure, &trouble); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// pages gives every page of a listing, and stops after an error.
func pages[Page interface{ GetNextPageToken() string }](fetch func(token string) (Page, error)) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		for token := ""; ; {
			page, err := fetch(token)
			if token = page.GetNextPageToken(); !yield(page, err) || token == "" {
				return
			}
		}
	}
}

// flatten gives the items of each batch as convert makes them, and stops after an error.
func flatten[Batch, Raw, Item any](batches iter.Seq2[Batch, error], items func(Batch) []Raw, convert func(Raw) (Item, error)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for batch, err := range batches {
			if err != nil {
				var none Item
				yield(none, err)
				return
			}
			for _, raw := range items(batch) {
				if item, err := convert(raw); !yield(item, err) || err != nil {
					return
				}
			}
		}
	}
}

func failed[Item any](err error) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		yield(none, err)
	}
}
