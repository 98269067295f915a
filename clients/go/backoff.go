package dagwire

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstDelay   = 50 * time.Millisecond
	longestDelay = time.Second
	// An attempt that lasted this long before it failed met a new outage, not the last one again.
	recoveredAfter = 10 * time.Second
)

// outage paces the attempts to get past a failure. The zero value has met none.
type outage struct {
	began, resumed time.Time
	delay          time.Duration
}

// next gives the pause before another attempt, and how long the outage will then have lasted.
func (o *outage) next(atLeast time.Duration) (pause, lasted time.Duration) {
	now := time.Now()
	if now.Sub(o.resumed) > recoveredAfter {
		o.began, o.delay = now, firstDelay
	}
	pause = atLeast + o.delay/2 + rand.N(o.delay/2)
	o.resumed, o.delay = now.Add(pause), min(2*o.delay, longestDelay)
	return pause, o.resumed.Sub(o.began)
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
