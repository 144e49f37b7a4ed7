// Package harness runs the built binaries against a real etcd and kube-apiserver
// and a simulated EC2, all on loopback. The tests, the demo and the benchmark share it.
package harness

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

//go:embed aws.env
var awsEnv string

// Nowhere is the loopback endpoint in aws.env, at which nothing listens.
const Nowhere = "http://127.0.0.1:9"

// AWSEnv returns the variables that confine the AWS SDK to a loopback endpoint.
func AWSEnv(endpoint string) []string {
	var env []string
	for line := range strings.Lines(awsEnv) {
		if strings.HasPrefix(line, "AWS_") {
			env = append(env, strings.Replace(strings.TrimSpace(line), Nowhere, endpoint, 1))
		}
	}
	return env
}

// Setenv confines the AWS SDK of this process to a loopback endpoint, in place of the user's
// AWS settings, until the test ends.
func Setenv(t testing.TB, endpoint string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range AWSEnv(endpoint) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// Command returns a command that has AWSEnv in place of the user's AWS settings,
// and no way to find the user's cluster.
func Command(ctx context.Context, endpoint, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "AWS_") || strings.HasPrefix(v, "KUBE") })
	cmd.Env = append(append(cmd.Env, AWSEnv(endpoint)...), "KUBECONFIG="+os.DevNull)
	return cmd
}

// Interruptible returns a context that ends on any signal that would end the
// process, so that it can stop what it has started.
func Interruptible() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
}

// Root returns the checkout that the working directory is in.
func Root() string {
	dir, _ := os.Getwd()
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// The binaries that the Makefile builds.
var (
	CCM          = filepath.Join(Root(), "bin", "aws-cloud-controller-manager")
	Plugin       = filepath.Join(Root(), "bin", "kubectl-podroutes")
	StandardMain = filepath.Join(Root(), "bin", "standard-main")
	Upstream     = filepath.Join(Root(), "bin", "upstream", "aws-cloud-controller-manager")
)

// Make runs targets of the Makefile.
func Make(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "make", append([]string{"--no-print-directory", "-s", "-C", Root()}, args...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return nil
}

// Tool returns the path of a program that tests/tool.sh knows, installing it if need be.
func Tool(ctx context.Context, name string) (string, error) {
	dir, err := ToolDir(ctx, name)
	return filepath.Join(dir, name), err
}

// ToolDir returns the directory that holds such a program.
func ToolDir(ctx context.Context, name string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(Root(), "tests", "tool.sh"), name)
	cmd.Stderr = os.Stderr
	dir, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("finding %s: %w", name, err)
	}
	return strings.TrimSpace(string(dir)), nil
}

// FreePort returns a loopback port that was free a moment ago.
func FreePort(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, errors.Join(err, listener.Close())
}
