package dagwire

import (
	"strings"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
)

// Status is where a run or a node stands. One that only a newer server knows is "unknown".
type Status string

// A run is never Pending or Skipped, and a node is never Paused.
const (
	Pending   Status = "pending"
	Running   Status = "running"
	Waiting   Status = "waiting"
	Paused    Status = "paused"
	Completed Status = "completed"
	Failed    Status = "failed"
	Skipped   Status = "skipped"
	Cancelled Status = "cancelled"
)

// Run is a run as it stood when the server answered.
type Run struct {
	ID         string
	Status     Status
	Output     JSON     // Set once it has completed.
	Masked     bool     // A secret in Output is shown as "***".
	Failure    *Failure // Set if it failed or was cancelled.
	FailedNode string   // The first node that failed it.
	NodeCount  int
}

// RunDetails is a run with its nodes.
type RunDetails struct {
	Run
	Name         string
	Labels       map[string]string
	Started      time.Time
	Ended        time.Time // Zero until then.
	Usage        Usage
	LastSequence uint64 // Watch after this to see every later change.
	Nodes        map[string]*Node
}

// Node is one node of a run.
type Node struct {
	ID         string
	Type       string
	Label      string
	Status     Status
	Attempts   int
	Output     JSON // After a failure, what it left.
	Metadata   JSON
	Masked     bool     // A secret in Output, Metadata or Failure is shown as "***".
	Failure    *Failure // Between attempts, why the last one failed.
	SkipReason string
	WaitReason string // The worker, concurrency key or rate that it waits for.
	WorkerID   string // Empty if the server ran its latest attempt.
	Started    time.Time
	Ended      time.Time
	Usage      Usage
}

// Failure is why a node or a run did not succeed.
type Failure struct {
	Reason  string `json:"reason"` // Stable, for programs, such as "TIMEOUT".
	Message string `json:"message"`
}

// Usage is what was spent, which counts against a run's budget.
type Usage struct {
	InputTokens  uint64
	OutputTokens uint64
	Cost         float64
}

func readEnum(names map[int32]string, number int32) Status {
	_, word, known := strings.Cut(names[number], "_STATUS_")
	if !known || number == 0 {
		return "unknown"
	}
	return Status(strings.ToLower(word))
}

func readRunStatus(status dagwirev1.RunStatus) Status {
	return readEnum(dagwirev1.RunStatus_name, int32(status))
}

func readNode(state *dagwirev1.NodeState) *Node {
	return &Node{
		ID:         state.Id,
		Type:       state.Type,
		Label:      state.Label,
		Status:     readEnum(dagwirev1.NodeStatus_name, int32(state.Status)),
		Attempts:   int(state.Attempts),
		Output:     JSON(state.OutputJson),
		Masked:     state.Masked,
		Metadata:   JSON(state.MetadataJson),
		Failure:    readFailure(state.Error),
		SkipReason: state.SkipReason,
		WaitReason: state.WaitReason,
		WorkerID:   state.WorkerId,
		Started:    readTime(state.StartUnixMicros),
		Ended:      readTime(state.EndUnixMicros),
		Usage:      readUsage(state.Usage),
	}
}

func readFailure(failure *dagwirev1.Error) *Failure {
	if failure.GetReason() == "" {
		return nil
	}
	return &Failure{failure.Reason, failure.Message}
}

func readUsage(usage *dagwirev1.Usage) Usage {
	return Usage{usage.GetInputTokens(), usage.GetOutputTokens(), usage.GetCost()}
}

func readTime(unixMicros int64) time.Time {
	if unixMicros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(unixMicros)
}
