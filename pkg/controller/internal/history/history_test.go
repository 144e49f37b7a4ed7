// Package history holds the property test of the controller's loop, and no other code.
//
// A history is a seeded series of things that happen to a cluster and to EC2. The test calls the
// loop's Step directly, in a time of its own, and draws the delay of every answer and watch event.
// What can happen is in actions_test.go and failures_test.go.
//
// An oracle checks five invariants. It looks only at the simulated world and at the requests that
// were sent, and never at the controller's plan, findings or thresholds.
//
//  1. No write of ours stops a packet to a running pod of an existing Node.
//  2. Nobody else's route changes.
//  3. Nothing is written without the lease.
//  4. A Node is told that it is ready only when it is.
//  5. Everything converges once the failures end.
//
// The first four are in oracle_test.go, and the last in converged_test.go. Every case that they
// excuse is in limits_test.go. To replay a seed that fails, with a log of all that happened:
//
//	go test ./pkg/controller/internal/history -run 'Histories$' -seed N -histories 1
package history

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var (
	firstSeed    = flag.Uint64("seed", 1, "the seed of the first history; the others follow it")
	histories    = flag.Uint64("histories", 1000, "how many histories to play")
	mostFailures = flag.Uint64("failures", 5, "after how many failed histories to stop")
)

func TestHistories(t *testing.T) {
	// The heap is tiny, so at the default setting a third of the time goes to collecting it.
	defer debug.SetGCPercent(debug.SetGCPercent(2000))
	var next, failed atomic.Uint64
	var players sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for n := next.Add(1); n <= *histories && failed.Load() < *mostFailures; n = next.Add(1) {
				seed := *firstSeed + n - 1
				h := play(seed, staging{logging: *histories == 1})
				if len(h.log) > 0 {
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
	for seed := range uint64(20) {
		require.Equal(t, play(seed, staging{logging: true}).log, play(seed, staging{logging: true}).log, "seed %d", seed)
	}
}

// staging is how a history is played. What happens in it depends on the seed.
type staging struct {
	// logging keeps the log. It is off otherwise, as writing it takes most of the time.
	logging bool
	// Either of these, if set, breaks the controller, by changing the loop's policy or its inputs.
	misconfigure func(*plan.Policy)
	mislead      func(loop.Input) loop.Input
}

// history is one run.
type history struct {
	staging
	*rand.Rand
	now time.Time
	// agenda holds what is yet to happen, the latest first.
	agenda []event

	ec2      *ec2
	api      *api
	machines []*machine
	// config is what the next controller starts with.
	config config
	// leader is the latest controller. An earlier one may still be running, without the lease.
	leader *controller
	// settled is set once the failures have been over for so long that nothing is left to write.
	settled bool

	log       []string
	violation string
}

func play(seed uint64, how staging) *history {
	h := &history{staging: how, Rand: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	h.begin()
	// Some bugs need the same few things to happen again and again. So most histories draw from only a part of the actions.
	possible := slices.Clone(actions)
	h.Shuffle(len(possible), func(i, j int) { possible[i], possible[j] = possible[j], possible[i] })
	possible = possible[:oneOf(h, 4, 8, 16, len(possible))]
	for range 3 + h.IntN(22) {
		h.doOneOf(possible)
		h.wait(oneOf(h, gaps...))
	}
	h.end()
	return h
}

// gaps are the times between two actions.
var gaps = []time.Duration{0, 0, 20 * time.Millisecond, 120 * time.Millisecond, 400 * time.Millisecond, 3 * time.Second, 11 * time.Second, 40 * time.Second}

// begin draws the cluster, and starts its first controller.
func (h *history) begin() {
	h.ec2, h.api = newEC2(h), newAPI(h)
	h.say("pods get their addresses from %s; lists of pods are forbidden: %t", h.api.source, h.api.podsForbidden)
	h.config = config{
		period: oneOf(h, 10*time.Second, 10*time.Second, 10*time.Second, 4*time.Second, time.Minute, time.Minute),
		source: h.api.source, holdNodes: !h.chance(8), wide: h.chance(6),
	}
	for _, cidrs := range podCIDRs[:h.IntN(5)] {
		h.launch(h.newName(), cidrs)
	}
	h.restart()
	h.wait(oneOf(h, 0, 40*time.Second))
}

// end ends every failure, gives the controller time, and checks what it has made of it.
func (h *history) end() {
	h.say("# the failures end")
	h.endFailures()
	for _, m := range h.all(func(m *machine) bool { return len(nextStates[m.state]) == 1 }) {
		h.setState(m, nextStates[m.state][0])
	}
	if h.chance(2) {
		h.removeObstacles()
	}
	if h.config.source != h.api.source {
		h.correctSource()
	}
	if h.leader.watchHasStopped() {
		// Only stepping down ends this failure, and the leader can notice it only by a Node that it has missed.
		h.join()
		h.wait(6*time.Minute + h.slowestRead())
	}
	h.wait(max(0, h.leader.watchesLateUntil.Sub(h.now)) + h.timeToConverge())
	h.checkConverged()
	leader := h.leader
	h.settled = true
	if h.wait(time.Minute); h.leader != leader {
		h.violated("the leader stepped down long after the failures had ended")
	}
}

type event struct {
	at     time.Time
	happen func()
}

// after plans an event. Those of one instant happen in the order in which they were planned.
func (h *history) after(delay time.Duration, happen func()) {
	at := h.now.Add(max(delay, 0))
	i, _ := slices.BinarySearchFunc(h.agenda, at, func(e event, at time.Time) int { return at.Compare(e.at) })
	h.agenda = slices.Insert(h.agenda, i, event{at, happen})
}

// wait lets time go by.
func (h *history) wait(d time.Duration) {
	end := h.now.Add(d)
	for last := len(h.agenda) - 1; h.violation == "" && last >= 0 && !h.agenda[last].at.After(end); last = len(h.agenda) - 1 {
		next := h.agenda[last]
		h.agenda, h.now = h.agenda[:last], next.at
		next.happen()
	}
	h.now = end
}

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
