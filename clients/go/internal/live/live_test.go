//go:build live

// Package live tests what the shared scenarios leave out. tests/clients/test_go.py runs it against
// a server that made its own token and demands a client certificate.
package live

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"reflect"
	"testing"

	"dagwire.invalid/dagwire"
	"dagwire.invalid/dagwire/dagwirev1"
)

const asleep = "nodes: [{id: a, type: sleep, params: {duration_ms: 86400000}}]"

var ctx = context.Background()

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func identified() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile("ca.pem")))
	identity := must(tls.LoadX509KeyPair("client.pem", "client.pem"))
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}}
}

func connect(t *testing.T, security *tls.Config) *dagwire.Client {
	client := must(dagwire.NewClient(dagwire.Config{TLS: security}))
	t.Cleanup(func() { client.Close() })
	return client
}

func TestBothSidesMustProveWhoTheyAre(t *testing.T) {
	anonymous, distrustful := identified(), identified()
	anonymous.Certificates, distrustful.RootCAs = nil, nil
	for _, security := range []*tls.Config{anonymous, distrustful} {
		client := must(dagwire.NewClient(dagwire.Config{TLS: security, RetryFor: -1}))
		_, err := client.Get(ctx, "absent")
		equal(t, errors.Is(err, dagwire.ErrUnavailable), true)
		client.Close()
	}
	_, err := connect(t, identified()).Get(ctx, "absent")
	equal(t, errors.Is(err, dagwire.ErrNotFound), true)
}

func TestAGraphMayBeAMessageOrATemplate(t *testing.T) {
	client := connect(t, identified())
	graph := &dagwirev1.TaskGraph{Nodes: []*dagwirev1.Node{{Id: "a", Type: "value", ParamsJson: `{"value": 1}`}}}
	source := &dagwirev1.SaveTemplateRequest_Graph{Graph: graph}
	must(client.Engine().SaveTemplate(ctx, &dagwirev1.SaveTemplateRequest{Name: "one", Source: source}))
	for _, plan := range []dagwire.Plan{{Graph: graph}, {Template: "one", TemplateVersion: 1}} {
		equal(t, len(must(client.Validate(ctx, plan)).Layers), 1)
		equal(t, must(client.Output(ctx, must(client.Run(ctx, plan)).ID, "a")), `{"value":1}`)
	}
}

func TestADryRunTakesItsOutputsFromThePlan(t *testing.T) {
	plan := dagwire.Plan{Graph: "nodes: [{id: a, type: dns, params: {name: a.invalid}}]", DryRun: map[string]any{"a": 7}}
	equal(t, must(connect(t, identified()).Run(ctx, plan)).Output, `{"a":7}`)
}

func TestARunPausesAndResumes(t *testing.T) {
	client := connect(t, identified())
	run := must(client.Submit(ctx, dagwire.Plan{Graph: []byte(asleep)}))
	equal(t, must(client.Pause(ctx, run.ID, "lunch")), dagwire.Paused)
	equal(t, must(client.Wait(ctx, run.ID)).Status, dagwire.Paused)
	equal(t, must(client.Resume(ctx, run.ID)), dagwire.Running)
}

func TestAWatchOfAllRunsGoesOnFromItsToken(t *testing.T) {
	client := connect(t, identified())
	feed := dagwire.Feed{Name: "wanted", Kinds: []string{"workflow_completed"}}
	for batch, err := range client.WatchAll(ctx, feed) {
		feed.ResumeToken = must(batch, err).ResumeToken
		break
	}
	must(client.Run(ctx, dagwire.Plan{Graph: "{name: other, nodes: [{id: a, type: noop}]}"}))
	wanted := must(client.Run(ctx, dagwire.Plan{Graph: "{name: wanted, nodes: [{id: a, type: noop}]}"}))
	for batch, err := range client.WatchAll(ctx, feed) {
		if events := must(batch, err).Events; len(events) > 0 {
			equal(t, []string{events[0].RunID, events[0].Kind}, []string{wanted.ID, "workflow_completed"})
			break
		}
	}
}

func TestAWatchEndsWithItsContextOrItsClient(t *testing.T) {
	client := connect(t, identified())
	run := must(client.Submit(ctx, dagwire.Plan{Graph: asleep}))
	lastError := func(ctx context.Context, onEvent func()) (last error) {
		for _, last = range client.Watch(ctx, run.ID, 0) {
			onEvent()
		}
		return last
	}
	equal(t, lastError(context.WithCancel(ctx)), context.Canceled)
	equal(t, errors.Is(lastError(ctx, func() { client.Close() }), dagwire.ErrClosed), true)
}

func TestWhatCannotBeSentIsAnInvalidRequest(t *testing.T) {
	client := connect(t, identified())
	for _, plan := range []dagwire.Plan{
		{},
		{Graph: asleep, Template: "both"},
		{Graph: "\xff"},
		{Graph: make(chan int)},
		{Graph: asleep, Input: dagwire.JSON("{")},
		{Graph: asleep, RequestID: "\xff"},
	} {
		_, err := client.Submit(ctx, plan)
		equal(t, errors.Is(err, dagwire.ErrInvalidRequest), true)
	}
}
