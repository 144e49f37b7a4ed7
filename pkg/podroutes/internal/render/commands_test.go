package render

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A suggested command is wrapped for the terminal, and then pasted into a shell.
func TestAPastedCommandGetsItsFlagsUnchanged(t *testing.T) {
	for _, value := range []string{"prod", "", "my prod", "it's", "$HOME", "a`b`c", `back\slash`, "*", strings.Repeat("long --value ", 9)} {
		var p page
		p.advice(plain, "", Flags{Kubectl: []string{Flag("context", value), Flag("user", "me")}}.AddTo("`kubectl get nodes`"))
		out, err := exec.CommandContext(t.Context(), "bash", "-c", `kubectl() { printf '%s\n' "$@"; }`+"\n"+p.String()).CombinedOutput()
		require.NoError(t, err, p.String())
		require.Equal(t, "get\nnodes\n--context="+value+"\n--user=me\n", string(out))
	}
}

func TestFlagsGoToTheirOwnProgram(t *testing.T) {
	flags := Flags{Plugin: []string{"--p"}, Kubectl: []string{"--k"}, AWS: []string{"--a"}}
	require.Equal(t, "Run aws: `kubectl podroutes doctor --p` `kubectl get nodes --k` `aws ec2 x --a` `TableID = x`",
		flags.AddTo("Run aws: `kubectl podroutes doctor` `kubectl get nodes` `aws ec2 x` `TableID = x`"))
}
