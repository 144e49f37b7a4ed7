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
