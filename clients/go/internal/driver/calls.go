package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"

	"dagwire.invalid/dagwire"
)

// call has the arguments of every operation.
type call struct {
	Op        string
	Graph     any
	Input     any
	Data      any
	RequestID string `json:"request_id"`
	RunID     string `json:"run_id"`
	NodeID    string `json:"node_id"`
	After     uint64
	Comment   string
	By        string
	Reason    string
	Close     bool
	Path      string
	MediaType string `json:"media_type"`
	File      dagwire.File
}

type driver struct {
	client       *dagwire.Client
	nextEvent    func() (*dagwire.Event, error, bool)
	stopWatching func()
}

func serveCalls(ctx context.Context) error {
	client, err := dagwire.NewClient(dagwire.Config{})
	if err != nil {
		return err
	}
	defer client.Close()
	d := driver{client: client, stopWatching: func() {}}
	calls, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	calls.UseNumber()
	for {
		var c call
		if err := calls.Decode(&c); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		result, err := d.perform(ctx, c)
		answer := object{"result": describe(result)}
		if err != nil {
			answer = object{"error": describeError(err)}
		}
		if err := answers.Encode(answer); err != nil {
			return err
		}
	}
}

func (d *driver) perform(ctx context.Context, c call) (any, error) {
	plan := dagwire.Plan{Graph: c.Graph, Input: c.Input, RequestID: c.RequestID}
	answer := dagwire.Answer{By: c.By, Comment: c.Comment, Data: c.Data}
	switch c.Op {
	case "submit":
		return orNil(d.client.Submit(ctx, plan))
	case "run":
		return orNil(d.client.Run(ctx, plan))
	case "validate":
		return orNil(d.client.Validate(ctx, plan))
	case "wait":
		return orNil(d.client.Wait(ctx, c.RunID))
	case "get":
		return orNil(d.client.Get(ctx, c.RunID))
	case "params":
		return d.client.Params(ctx, c.RunID, c.NodeID)
	case "extend":
		return orNil(d.client.Extend(ctx, c.RunID, dagwire.Addition{Graph: c.Graph, Close: c.Close}))
	case "approve":
		return d.client.Approve(ctx, c.RunID, c.NodeID, answer)
	case "reject":
		return d.client.Reject(ctx, c.RunID, c.NodeID, answer)
	case "cancel":
		return d.client.Cancel(ctx, c.RunID, dagwire.Cancellation{NodeID: c.NodeID, Reason: c.Reason})
	case "upload":
		source, err := os.Open(c.Path)
		if err != nil {
			return nil, err
		}
		defer source.Close()
		return d.client.Upload(ctx, source, c.MediaType)
	case "download":
		target, err := os.Create(c.Path)
		if err != nil {
			return nil, err
		}
		defer target.Close()
		source := d.client.Download(ctx, c.File)
		defer source.Close()
		_, err = io.Copy(target, source)
		return nil, err
	case "watch":
		d.stopWatching()
		d.nextEvent, d.stopWatching = iter.Pull2(d.client.Watch(ctx, c.RunID, c.After))
		return nil, nil
	case "next":
		event, err, _ := d.nextEvent()
		return orNil(event, err)
	case "approvals":
		listed := []any{}
		for approval, err := range d.client.Approvals(ctx, dagwire.Inbox{RunID: c.RunID}) {
			if err != nil {
				return nil, err
			}
			listed = append(listed, describe(approval))
		}
		return listed, nil
	}
	return nil, fmt.Errorf("unknown operation %q", c.Op)
}

// orNil keeps a nil pointer from becoming an interface that is not nil.
func orNil[Result any](result *Result, err error) (any, error) {
	if result == nil {
		return nil, err
	}
	return result, err
}
