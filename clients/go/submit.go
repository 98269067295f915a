package dagwire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"dagwire.invalid/dagwire/dagwirev1"
)

// Plan is a graph or a template, and its input.
type Plan struct {
	// Graph is JSON or YAML text, as a string or as bytes, or else a *dagwirev1.TaskGraph or any
	// value that marshals to a document.
	Graph any
	// Template names a saved graph, in place of Graph.
	Template string
	// TemplateVersion defaults to the latest.
	TemplateVersion uint32
	// Input marshals to an object, which overrides the graph's input key by key.
	Input any
	// RequestID makes the same plan give the same run again, from any process.
	RequestID string
	// DryRun, unless nil, runs only pure nodes. The others complete with the outputs that it has
	// for their ids, or with null.
	DryRun map[string]any
}

// Validation is either a graph's faults or its layers.
type Validation struct {
	Faults []Fault // Empty if the graph is valid.
	Layers [][]*dagwirev1.LayerNode
}

// Run runs a plan until it ends, is waiting or is paused, in one round trip. A bad plan gives a
// [GraphError] with all of its faults. Ending ctx does not stop the run.
func (c *Client) Run(ctx context.Context, plan Plan) (*Run, error) {
	return c.submit(ctx, plan, true)
}

// Submit is [Client.Run], but returns as soon as the run is on disk.
func (c *Client) Submit(ctx context.Context, plan Plan) (*Run, error) {
	return c.submit(ctx, plan, false)
}

// Validate checks a plan without running it. A bad plan is a result here, and not an error.
func (c *Client) Validate(ctx context.Context, plan Plan) (*Validation, error) {
	request, err := plan.request()
	if refusal, ok := errors.AsType[*GraphError](err); ok {
		return &Validation{Faults: refusal.Faults}, nil
	} else if err != nil {
		return nil, err
	}
	return c.validate(ctx, request)
}

func (c *Client) submit(ctx context.Context, plan Plan, wait bool) (*Run, error) {
	request, err := plan.request()
	if err != nil {
		return nil, err
	}
	request.Wait = wait
	response, err := c.engine.SubmitGraph(ctx, request)
	if refusal, ok := errors.AsType[*GraphError](err); ok && refusal.partial {
		// Validation only misses absent input if it is told that there is none.
		request.InputJson = cmp.Or(request.InputJson, "{}")
		if all, err := c.validate(ctx, request); err == nil && len(all.Faults) > 0 {
			return nil, &GraphError{Faults: all.Faults}
		}
	}
	if err != nil {
		return nil, err
	}
	if err := c.inline(ctx, response.RunId, response); err != nil {
		return nil, err
	}
	return &Run{
		ID:         response.RunId,
		Status:     readRunStatus(response.Status),
		Output:     JSON(response.OutputJson),
		Masked:     response.Masked,
		Failure:    readFailure(response.Error),
		FailedNode: response.FailedNode,
		NodeCount:  int(response.NodeCount),
	}, nil
}

func (c *Client) validate(ctx context.Context, plan *dagwirev1.SubmitGraphRequest) (*Validation, error) {
	request := &dagwirev1.ValidateGraphRequest{InputJson: plan.InputJson}
	switch source := plan.Source.(type) {
	case *dagwirev1.SubmitGraphRequest_Template:
		request.Source = &dagwirev1.ValidateGraphRequest_Template{Template: source.Template}
	case *dagwirev1.SubmitGraphRequest_Graph:
		request.Source = &dagwirev1.ValidateGraphRequest_Graph{Graph: source.Graph}
	case *dagwirev1.SubmitGraphRequest_Document:
		request.Source = &dagwirev1.ValidateGraphRequest_Document{Document: source.Document}
	}
	var found Validation
	for page, err := range pages(func(token string) (*dagwirev1.ValidateGraphResponse, error) {
		request.PageToken = token
		return c.engine.ValidateGraph(ctx, request)
	}) {
		if err != nil {
			return nil, err
		}
		for _, fault := range page.Faults {
			found.Faults = append(found.Faults, Fault{fault.Reason, fault.Field, fault.Message, fault.Hint})
		}
		for _, layer := range page.Layers {
			if int(layer.Index) >= len(found.Layers) {
				found.Layers = append(found.Layers, nil)
			}
			last := &found.Layers[len(found.Layers)-1]
			*last = append(*last, layer.Nodes...)
		}
	}
	return &found, nil
}

func (p Plan) request() (*dagwirev1.SubmitGraphRequest, error) {
	if (p.Graph == nil) == (p.Template == "") {
		return nil, invalidRequest("give either a graph or a template")
	}
	input, err := encode("input", p.Input)
	if err != nil {
		return nil, unwritable("INVALID_INPUT", "input", err)
	}
	request := &dagwirev1.SubmitGraphRequest{InputJson: string(input), RequestId: p.RequestID}
	switch graph := p.Graph.(type) {
	case nil:
		template := &dagwirev1.TemplateVersion{Name: p.Template, Version: p.TemplateVersion}
		request.Source = &dagwirev1.SubmitGraphRequest_Template{Template: template}
	case *dagwirev1.TaskGraph:
		request.Source = &dagwirev1.SubmitGraphRequest_Graph{Graph: graph}
	default:
		text, err := document(graph)
		if err != nil {
			return nil, err
		}
		request.Source = &dagwirev1.SubmitGraphRequest_Document{Document: text}
	}
	if p.DryRun != nil {
		request.DryRun = &dagwirev1.DryRun{OutputsJson: map[string]string{}}
		for id, value := range p.DryRun {
			output, err := encode(fmt.Sprintf("output of %q", id), value)
			if err != nil {
				return nil, invalidRequest("%v", err)
			}
			request.DryRun.OutputsJson[id] = cmp.Or(string(output), "null")
		}
	}
	return request, nil
}

func document(graph any) (string, error) {
	switch graph := graph.(type) {
	case []byte:
		return document(string(graph))
	case string:
		if !utf8.ValidString(graph) {
			fault := Fault{"INVALID_DOCUMENT", "", "the graph is not valid text", "save it as UTF-8"}
			return "", &GraphError{Faults: []Fault{fault}}
		}
		return graph, nil
	}
	text, err := encode("graph", graph)
	if err != nil {
		return "", unwritable("INVALID_DOCUMENT", "", err)
	}
	return string(text), nil
}

func unwritable(reason, field string, cause error) error {
	hint := "use only maps, structs, slices, text, finite numbers, booleans and nil"
	return &GraphError{Faults: []Fault{{reason, field, cause.Error(), hint}}}
}
