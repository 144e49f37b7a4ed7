package history

import (
	"container/heap"
	"time"
)

// after plans an event.
func (h *history) after(delay time.Duration, happen func()) {
	h.planned++
	heap.Push(&h.agenda, event{h.now.Add(max(delay, 0)), h.planned, happen})
}

// wait lets time go by.
func (h *history) wait(d time.Duration) {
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

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
