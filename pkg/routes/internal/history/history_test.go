package history

import (
	"container/heap"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history; the others follow it")
	histories = flag.Uint64("histories", 2000, "how many histories to play")
)

func TestHistories(t *testing.T) {
	// The heap is tiny, so at the default setting a third of the time goes to collecting it.
	defer debug.SetGCPercent(debug.SetGCPercent(2000))
	var next, failed atomic.Uint64
	var players sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for n := next.Add(1); n <= *histories && failed.Load() < 5; n = next.Add(1) {
				seed := *firstSeed + n - 1
				h := play(seed, *histories == 1)
				if *histories == 1 {
					t.Log("\n" + strings.Join(h.log, "\n"))
				}
				if h.violation != "" {
					failed.Add(1)
					t.Errorf("%s\nReplay it with -seed %d -histories 1", h.violation, seed)
				}
			}
		})
	}
	players.Wait()
}

func TestOneSeedGivesOneLog(t *testing.T) {
	for seed := range uint64(100) {
		first := play(seed, true).log
		require.Greater(t, len(first), 20)
		require.Equal(t, first, play(seed, true).log, "seed %d", seed)
	}
}

// history is one run.
type history struct {
	*rand.Rand
	now    time.Time
	agenda agenda
	// planned counts the events, so that those of one instant happen in the order in which they were planned.
	planned int

	ec2      *ec2
	api      *api
	machines []*machine
	// leader is the latest controller. An earlier one may still be running, without the lease.
	leader *controller
	oracle oracle
	// period and holdNodes are the operator's choices.
	period    time.Duration
	holdNodes bool

	// log is kept only if logging is set, as writing it takes most of the time.
	logging   bool
	log       []string
	violation string
}

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func play(seed uint64, logging bool) *history {
	h := &history{Rand: rand.New(rand.NewPCG(seed, 0)), now: epoch, logging: logging}
	h.period = oneOf(h, 10*time.Second, 10*time.Second, 10*time.Second, 4*time.Second, time.Minute)
	h.holdNodes = !h.chance(8)
	h.ec2, h.api = newEC2(h), newAPI(h)
	for range h.IntN(4) {
		h.join()
	}
	h.restart()

	for range 5 + h.IntN(40) {
		action := oneOf(h, actions...)
		h.say("# %s", action.name)
		action.do(h)
		h.pass(oneOf(h, pauses...))
	}

	h.say("# the world stands still")
	h.mend()
	// The longest wait is for the next reading of all instances. A pause, and then the delay, may end with it.
	h.pass(5*time.Minute + removalDelay + 2*h.period)
	h.checkConverged()
	h.oracle.still = true
	h.pass(time.Minute)
	return h
}

var pauses = []time.Duration{0, 0, 20 * time.Millisecond, 120 * time.Millisecond, 400 * time.Millisecond, 3 * time.Second, 11 * time.Second, 40 * time.Second}

func oneOf[T any](h *history, choices ...T) T { return choices[h.IntN(len(choices))] }

// chance is true one time in n.
func (h *history) chance(n int) bool { return h.IntN(n) == 0 }

func (h *history) upTo(limit time.Duration) time.Duration {
	return time.Duration(h.Int64N(int64(limit) + 1))
}

func (h *history) say(format string, args ...any) {
	if h.logging {
		h.log = append(h.log, h.now.Format("04:05.000 ")+fmt.Sprintf(format, args...))
	}
}

// violated ends the history.
func (h *history) violated(format string, args ...any) {
	if h.violation == "" {
		h.violation = h.now.Format("04:05.000 ") + fmt.Sprintf(format, args...)
		h.say("VIOLATION: "+format, args...)
		h.logging = false
	}
}

// after plans an event.
func (h *history) after(delay time.Duration, happen func()) {
	h.planned++
	heap.Push(&h.agenda, event{h.now.Add(max(delay, 0)), h.planned, happen})
}

// pass lets time pass.
func (h *history) pass(d time.Duration) {
	end := h.now.Add(d)
	for h.violation == "" && len(h.agenda) > 0 && !h.agenda[0].at.After(end) {
		next := heap.Pop(&h.agenda).(event)
		h.now = next.at
		next.happen()
	}
	h.now = end
}

type event struct {
	at     time.Time
	order  int
	happen func()
}

// agenda is a heap of events.
type agenda []event

func (a agenda) Len() int { return len(a) }
func (a agenda) Less(i, j int) bool {
	return a[i].at.Before(a[j].at) || a[i].at.Equal(a[j].at) && a[i].order < a[j].order
}
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(event)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
