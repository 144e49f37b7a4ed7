package render

import "github.com/multiroute-ccm/multiroute/pkg/internal/phrase"

// WaitingNode is a Node that pods are kept off.
type WaitingNode struct {
	Name string `json:"name"`
	UID  string `json:"-"`
	// Unavailable is set if the controller has marked the Node NetworkUnavailable.
	Unavailable bool `json:"held"`
	// Taint is the key of the startup taint, if the Node has it.
	Taint string `json:"taint,omitempty"`
	// Joining is set if PodRoutesReady says that no pod runs on the Node yet.
	Joining bool `json:"joining,omitempty"`
}

// WaitingNodes lists Nodes with what release changes on each.
type WaitingNodes []WaitingNode

func (nodes WaitingNodes) text(p *page) {
	for _, node := range nodes {
		p.item(plain, "", node.Name)
		if node.Unavailable {
			p.item(red, "  - ", "condition NetworkUnavailable=True")
		}
		if node.Taint != "" {
			p.item(red, "  - ", "taint "+node.Taint)
		}
		if node.Joining {
			p.item(yellow, "  ~ ", "condition PodRoutesReady=False, from Joining to InService")
		}
	}
	if len(nodes) > 0 {
		p.end()
	}
}

// Release says how many of the Nodes were released.
type Release struct {
	Nodes    WaitingNodes `json:"nodes"`
	Released int          `json:"released"`
	DryRun   bool         `json:"dryRun"`
}

func (r Release) text(p *page) {
	switch nodes := phrase.Count(len(r.Nodes), "Node"); {
	case len(r.Nodes) == 0:
		p.item(plain, "", "Nothing to release: no Node is marked NetworkUnavailable or has the startup taint.")
	case r.DryRun:
		p.line(plain, "Dry run: would release %s.", nodes)
	default:
		p.line(plain, "Released %d of %s.", r.Released, nodes)
	}
}
