// Package history holds the loop's property test, and no other code.
//
// A history is a seeded series of things that happen to a cluster and to EC2. The test
// calls the loop's Step directly, in a time of its own, and draws the delay of every reply
// and every watch event. An oracle that knows the truth judges each request. A seed that
// fails replays exactly: go test ./pkg/routes/internal/history -seed N -histories 1 -v
package history
