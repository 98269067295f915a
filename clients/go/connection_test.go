package dagwire

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
)

// shakyEngine answers each call with the next of its failures, and then with success.
type shakyEngine struct {
	dagwirev1.UnimplementedEngineServiceServer
	failures   chan error
	requestIDs chan string
}

func (e *shakyEngine) ResumeRun(_ context.Context, request *dagwirev1.ResumeRunRequest) (*dagwirev1.ResumeRunResponse, error) {
	e.requestIDs <- request.RequestId
	return &dagwirev1.ResumeRunResponse{Status: 99}, <-e.failures
}

func (e *shakyEngine) ReadOutput(_ *dagwirev1.ReadOutputRequest, stream dagwirev1.EngineService_ReadOutputServer) error {
	if err := stream.Send(&dagwirev1.ReadOutputResponse{Chunk: []byte("12")}); err != nil {
		return err
	}
	return <-e.failures
}

func connectShaky(t *testing.T, retryFor time.Duration, failures ...error) (*Client, *shakyEngine) {
	engine := &shakyEngine{failures: make(chan error, len(failures)), requestIDs: make(chan string, 10)}
	for _, failure := range failures {
		engine.failures <- failure
	}
	close(engine.failures)
	config := listen(t, func(server *grpc.Server) { dagwirev1.RegisterEngineServiceServer(server, engine) })
	config.RetryFor = retryFor
	client, err := NewClient(config)
	equal(t, err, nil)
	t.Cleanup(func() { client.Close() })
	return client, engine
}

var unavailable = status.Error(codes.Unavailable, "restarting")

func overloaded(delay time.Duration) error {
	retry, _ := proto.Marshal(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	said := status.New(codes.ResourceExhausted, "busy").Proto()
	said.Details = append(said.Details, &anypb.Any{TypeUrl: "type.googleapis.com/google.rpc.RetryInfo", Value: retry})
	return status.ErrorProto(said)
}

func TestAChangeIsResentWithOneRequestIDThatItsCallerNeverSees(t *testing.T) {
	client, engine := connectShaky(t, time.Hour, unavailable, overloaded(time.Millisecond))
	request := &dagwirev1.ResumeRunRequest{}
	_, err := client.Engine().ResumeRun(context.Background(), request)
	equal(t, err, nil)
	first := <-engine.requestIDs
	equal(t, len(first), 32)
	equal(t, <-engine.requestIDs, first)
	equal(t, <-engine.requestIDs, first)
	equal(t, request.RequestId, "")
}

func TestAFailureThatWillNotPassInTimeIsReturned(t *testing.T) {
	for failure, kind := range map[error]error{
		overloaded(2 * time.Hour):                          ErrOverloaded,
		status.Error(codes.ResourceExhausted, "too large"): ErrInvalidRequest,
	} {
		client, _ := connectShaky(t, time.Hour, failure)
		_, err := client.Resume(context.Background(), "run")
		equal(t, errors.Is(err, kind), true)
	}
	client, _ := connectShaky(t, -1, unavailable)
	_, err := client.Resume(context.Background(), "run")
	equal(t, errors.Is(err, ErrUnavailable), true)
}

func TestAContextEndsThePauseBeforeAResend(t *testing.T) {
	client, _ := connectShaky(t, 2*time.Hour, overloaded(time.Hour))
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	_, err := client.Resume(ctx, "run")
	equal(t, err, context.DeadlineExceeded)
}

func TestAServerThatWasNeverReachedIsNotWaitedFor(t *testing.T) {
	client, err := NewClient(Config{Address: "unix://" + filepath.Join(t.TempDir(), "none"), RetryFor: time.Hour})
	equal(t, err, nil)
	defer client.Close()
	_, err = client.Get(context.Background(), "run")
	equal(t, errors.Is(err, ErrUnavailable), true)
}

func TestAValueThatIsCutOffIsReadAgainFromItsStart(t *testing.T) {
	client, _ := connectShaky(t, time.Hour, unavailable)
	output, err := client.Output(context.Background(), "run", "")
	equal(t, err, nil)
	equal(t, output, "12")
}

func TestAStatusFromANewerServerIsUnknown(t *testing.T) {
	client, _ := connectShaky(t, time.Hour)
	got, _ := client.Resume(context.Background(), "run")
	equal(t, got, "unknown")
}

func TestOnlyThisMachineIsLocal(t *testing.T) {
	for address, want := range map[string]bool{
		"localhost:1": true, "127.0.0.2:1": true, "[::1]:1": true, "unix:a": true,
		"localhost.example:1": false, "127.0.0.1.example:1": false, "0.0.0.0:1": false, "localhost": false,
	} {
		equal(t, isLocal(address), want)
	}
}

func TestDecodingNeverRoundsAnInteger(t *testing.T) {
	var number any
	equal(t, JSON("123456789012345678901234567890").Decode(&number), nil)
	equal[any](t, number, json.Number("123456789012345678901234567890"))
}
