package dagwire

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

const (
	defaultAddress = "127.0.0.1:50051"
	connectTimeout = 5 * time.Second
	// A call may be silent for days, and only pings show that its server has gone.
	pingInterval = 30 * time.Second
	// A fixed window spares both sides the pings with which gRPC would otherwise size it.
	windowBytes = 8 << 20
)

// Config says where a server is and how to speak to it. The zero value finds a local one.
type Config struct {
	// Address is HOST:PORT or unix:PATH. It defaults to DAGWIRE_SERVER, then to 127.0.0.1:50051.
	Address string
	// Token defaults to DAGWIRE_TOKEN, then, for a local address only, to the token that a local
	// server made.
	Token string
	// TLS holds private roots or a client certificate. Without it, TLS is on unless the address
	// is local, and trusts the system's roots.
	TLS *tls.Config
	// Plaintext turns TLS off for an address that is not local.
	Plaintext bool
	// RetryFor is how long a client's call outlasts an outage or an overload, once the server has
	// been reached. It defaults to a minute, and a negative one never resends. For a worker it
	// applies only to files.
	RetryFor time.Duration
}

// endpoint is a Config with its defaults filled in, and the credentials of each call.
type endpoint struct {
	Config
	local   bool
	reached atomic.Bool
	header  atomic.Pointer[map[string]string]
}

func newEndpoint(config Config) (*endpoint, error) {
	config.Address = cmp.Or(config.Address, os.Getenv("DAGWIRE_SERVER"), defaultAddress)
	config.Token = strings.TrimSpace(cmp.Or(config.Token, os.Getenv("DAGWIRE_TOKEN")))
	switch {
	case strings.HasPrefix(config.Address, "http://"), strings.HasPrefix(config.Address, "https://"):
		return nil, invalidRequest("write the server as HOST:PORT, not as a URL")
	case config.Plaintext && config.TLS != nil:
		return nil, invalidRequest("set Plaintext or TLS, not both")
	case !isPrintable(config.Token):
		return nil, &Error{Reason: "UNAUTHENTICATED", Message: "a token must be printable ASCII", kind: ErrUnauthenticated}
	}
	return &endpoint{Config: config, local: isLocal(config.Address)}, nil
}

// dial uses grpc.Dial, since grpc.NewClient would change how an address is resolved.
func (e *endpoint) dial() (*grpc.ClientConn, error) {
	transport := grpc.WithTransportCredentials(insecure.NewCredentials())
	if e.TLS != nil || !(e.local || e.Plaintext) {
		transport = grpc.WithTransportCredentials(credentials.NewTLS(e.TLS))
	}
	options := []grpc.DialOption{
		transport,
		grpc.WithPerRPCCredentials(e),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval}),
		grpc.WithInitialWindowSize(windowBytes),
		grpc.WithInitialConnWindowSize(windowBytes),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: firstDelay, Multiplier: 2, Jitter: 0.2, MaxDelay: longestDelay / 2},
			MinConnectTimeout: connectTimeout,
		}),
	}
	if e.local {
		// A proxy from the environment would carry local traffic, and its token, off the machine.
		options = append(options, grpc.WithNoProxy())
	}
	channel, err := grpc.Dial(e.Address, options...)
	if err != nil {
		return nil, invalidRequest("cannot dial %s: %v", e.Address, err)
	}
	return channel, nil
}

// GetRequestMetadata is called only once gRPC has a connection. That is the time to read the
// token file, which a server writes as it first starts.
func (e *endpoint) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	e.reached.Store(true)
	if header := e.header.Load(); header != nil {
		return *header, nil
	}
	token := e.Token
	if token == "" && e.local {
		text, _ := os.ReadFile(tokenFile()) // The server's refusal says what is missing.
		token = strings.TrimSpace(string(text))
	}
	if token == "" || !isPrintable(token) {
		return nil, nil
	}
	header := map[string]string{"authorization": "Bearer " + token}
	e.header.Store(&header)
	return header, nil
}

func (e *endpoint) RequireTransportSecurity() bool { return false }

func isPrintable(token string) bool {
	return !strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' })
}

func isLocal(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return strings.HasPrefix(address, "unix:") || host == "localhost" || net.ParseIP(host).IsLoopback()
}

// tokenFile is where a server that was given no token keeps the one that it made.
func tokenFile() string {
	if runtime.GOOS == "windows" {
		return filepath.Join(os.Getenv("LOCALAPPDATA"), "dagwire", "dagwire", "token")
	}
	home, _ := os.UserHomeDir()
	data := filepath.Join(home, ".local", "share")
	if runtime.GOOS == "darwin" {
		data = filepath.Join(home, "Library", "Application Support")
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), data), "dagwire", "token")
}
