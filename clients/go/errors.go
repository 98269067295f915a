package dagwire

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The kinds of [Error], for errors.Is. A run that fails is a result, and never an error.
var (
	// ErrInvalidRequest means that sending the request again cannot help.
	ErrInvalidRequest = errors.New("invalid request")
	// ErrNotFound means that there is no such run, node or template.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the run's state forbids the request, or that its id is another's.
	ErrConflict = errors.New("conflict")
	// ErrUnauthenticated means that the token is missing or wrong.
	ErrUnauthenticated = errors.New("unauthenticated")
	// ErrPermissionDenied means that the token or the responder may not do this.
	ErrPermissionDenied = errors.New("permission denied")
	// ErrOverloaded means that the server had too much work for as long as the client asked.
	ErrOverloaded = errors.New("overloaded")
	// ErrUnavailable means that the server cannot be reached. The request may still take effect.
	ErrUnavailable = errors.New("unavailable")
	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("client closed")
)

var errorKinds = map[codes.Code]error{
	codes.InvalidArgument:    ErrInvalidRequest,
	codes.OutOfRange:         ErrInvalidRequest,
	codes.NotFound:           ErrNotFound,
	codes.AlreadyExists:      ErrConflict,
	codes.FailedPrecondition: ErrConflict,
	codes.PermissionDenied:   ErrPermissionDenied,
}

const proxyLimit = "over the size limit of a proxy in front of the server (HTTP 413): " +
	"raise it, which in nginx is client_max_body_size"

// A proxy resets a response that it has begun. Before that it sends an HTTP status, and gRPC reads
// 502, 503 and 504 as Unavailable.
var cutOff = regexp.MustCompile(`RST_STREAM|without sending trailers|unexpected EOF|from server: 408 `)

// Error is a call that did not succeed. A call whose context ended gives the context's error.
type Error struct {
	Reason  string // Stable, for programs, such as "NOT_FOUND".
	Message string // For people.

	kind       error
	retryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// Unwrap gives the error's kind, such as [ErrNotFound], or nil if it is of none.
func (e *Error) Unwrap() error { return e.kind }

// Fault is one thing that is wrong with a graph, where it is, and how to repair it.
type Fault struct {
	Reason  string `json:"reason"`
	Field   string `json:"field"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

// GraphError is the refusal of a graph or its input. It has at least one fault.
type GraphError struct {
	Faults []Fault

	partial bool // The status lacked the room for every fault.
}

func (e *GraphError) Error() string { return e.Faults[0].Message }

// Unwrap gives the first fault as an [Error] of the kind [ErrInvalidRequest].
func (e *GraphError) Unwrap() error {
	return &Error{Reason: e.Faults[0].Reason, Message: e.Error(), kind: ErrInvalidRequest}
}

func invalidRequest(format string, arguments ...any) error {
	message := fmt.Sprintf(format, arguments...)
	return &Error{Reason: "INVALID_REQUEST", Message: message, kind: ErrInvalidRequest}
}

// readStatus turns what gRPC says of a failed call into an [Error] or a [GraphError].
func readStatus(failure error, address string) error {
	info, retry, badRequest := &errdetails.ErrorInfo{}, &errdetails.RetryInfo{}, &errdetails.BadRequest{}
	said := status.Convert(failure)
	for _, detail := range said.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			info = detail
		case *errdetails.RetryInfo:
			retry = detail
		case *errdetails.BadRequest:
			badRequest = detail
		}
	}
	if count, err := strconv.Atoi(info.Metadata["fault_count"]); err == nil {
		return readFaults(badRequest, count, Fault{Reason: info.Reason, Message: said.Message()})
	}

	code := said.Code()
	e := &Error{Message: said.Message(), kind: errorKinds[code], retryAfter: retry.RetryDelay.AsDuration()}
	switch {
	case isTooLargeForProxy(failure):
		e.kind, e.Reason, e.Message = ErrInvalidRequest, "LIMIT_EXCEEDED", "the request is "+proxyLimit
	// The caller's own cancel or deadline is noticed earlier, so these are from a server or a proxy.
	case code == codes.Unavailable, code == codes.Canceled, code == codes.DeadlineExceeded,
		info.Reason == "" && cutOff.MatchString(e.Message):
		e.kind, e.Reason = ErrUnavailable, "UNAVAILABLE"
		e.Message = fmt.Sprintf("no Dagwire server is available at %s: %s", address, e.Message)
	case code == codes.Unauthenticated:
		e.kind, e.Reason = ErrUnauthenticated, "UNAUTHENTICATED"
		e.Message = fmt.Sprintf("the token for %s is missing or wrong: set DAGWIRE_TOKEN to the server's", address)
	case code == codes.ResourceExhausted && retry.RetryDelay != nil:
		e.kind = ErrOverloaded
	case code == codes.ResourceExhausted:
		e.kind, e.Reason = ErrInvalidRequest, "LIMIT_EXCEEDED"
	case strings.Contains(e.Message, "marshaling") && strings.Contains(e.Message, "invalid UTF-8"):
		return invalidRequest("the request holds text that is not valid UTF-8")
	default:
		e.Reason = "UNKNOWN"
	}
	if info.Reason != "" {
		e.Reason = info.Reason
	}
	return e
}

func isTooLargeForProxy(failure error) bool {
	said := status.Convert(failure)
	return said.Code() == codes.Unknown && strings.Contains(said.Message(), "from server: 413 ")
}

func readFaults(badRequest *errdetails.BadRequest, count int, first Fault) *GraphError {
	refusal := &GraphError{partial: len(badRequest.FieldViolations) < count}
	for _, violation := range badRequest.FieldViolations {
		message, hint, _ := strings.Cut(violation.Description, "\n")
		refusal.Faults = append(refusal.Faults, Fault{violation.Reason, violation.Field, message, hint})
	}
	if len(refusal.Faults) == 0 {
		refusal.Faults = []Fault{first}
	}
	return refusal
}
