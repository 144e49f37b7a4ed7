package harness

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// Process is a program running in the background.
type Process struct {
	// LogFile has its standard output and error.
	LogFile string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Run starts a program against the cluster, with extra environment variables.
// It lasts until Kill or the cluster's Stop.
func (c *Cluster) Run(program string, args []string, env ...string) (*Process, error) {
	log, err := os.CreateTemp(c.Dir, "*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{LogFile: log.Name(), cmd: c.Command(context.Background(), program, args...), exited: make(chan struct{})}
	p.cmd.Env = append(p.cmd.Env, env...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // The log says why.
		close(p.exited)
	}()
	c.processes = append(c.processes, p)
	return p, nil
}

// Command is the package's Command, with this cluster as the default one.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := Command(ctx, c.Endpoint, program, args...)
	cmd.Env, cmd.Dir = append(cmd.Env, "KUBECONFIG="+c.Kubeconfig), c.Dir
	return cmd
}

// Args returns the arguments that any cloud-controller-manager needs here,
// followed by extra ones, which override them.
func (c *Cluster) Args(extra ...string) []string {
	return append([]string{
		"--cloud-provider=aws", "--cluster-cidr=" + ec2sim.ClusterCIDR, "--kubeconfig=" + c.Kubeconfig,
		"--bind-address=127.0.0.1", "--secure-port=0", "--webhook-secure-port=0", "--leader-elect=false",
	}, extra...)
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns what the process has printed.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.LogFile)
	return string(text)
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// ExitCode returns the exit code of a process that has ended.
func (p *Process) ExitCode() int { return p.cmd.ProcessState.ExitCode() }

// Kill ends the process with SIGKILL, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended by itself.
	<-p.exited
}

// Get fetches a path from a process's secure port, whose certificate is self-signed.
// The token may be empty.
func Get(ctx context.Context, port, path, token string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://127.0.0.1:"+port+path, nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}
