// Package dagwire submits task graphs to a Dagwire server, watches them, and serves node types.
//
// A [Client] does the first two, and a [Worker] the last. Graphs are parsed by the server.
package dagwire

import (
	"cmp"
	"time"

	"dagwire.invalid/dagwire/dagwirev1"
)

const defaultRetryFor = time.Minute

// Client is a connection to a server, for any number of goroutines.
type Client struct {
	connection *connection
	engine     dagwirev1.EngineServiceClient
	blobs      dagwirev1.BlobServiceClient
}

// NewClient does not wait for the server. If none is there, the first call fails at once.
func NewClient(config Config) (*Client, error) {
	config.RetryFor = cmp.Or(config.RetryFor, defaultRetryFor)
	endpoint, err := newEndpoint(config)
	if err != nil {
		return nil, err
	}
	channel, err := endpoint.dial()
	if err != nil {
		return nil, err
	}
	connection := &connection{ClientConn: channel, endpoint: endpoint}
	return &Client{connection, dagwirev1.NewEngineServiceClient(connection), dagwirev1.NewBlobServiceClient(connection)}, nil
}

// Close ends the calls that are under way, with [ErrClosed]. Their runs go on.
func (c *Client) Close() error {
	if c.connection.closed.Swap(true) {
		return nil
	}
	return c.connection.Close()
}

// Engine gives the whole API, for the calls that have no method here. Its unary calls get request
// ids, are resent after an outage, and give the same errors as the client's own.
func (c *Client) Engine() dagwirev1.EngineServiceClient { return c.engine }
