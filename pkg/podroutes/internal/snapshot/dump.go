package snapshot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/multiroute-ccm/multiroute/pkg/internal/version"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// dumpFormat must go up when a field of Snapshot changes its name or its meaning.
	dumpFormat = 1
	// maxDumpMiB is several times what a cluster of 1,000 full Nodes needs.
	maxDumpMiB = 128
)

// dump is the JSON document. A new field of Snapshot is carried with no change here, unless it is an error.
type dump struct {
	Format int    `json:"formatVersion"`
	Plugin string `json:"pluginVersion"`
	// Errors has the text of each error in Snapshot, by its name in errorFields. JSON cannot carry an error itself.
	Errors   map[string]string `json:"errors"`
	Snapshot *Snapshot         `json:"snapshot"`
}

// WriteDump writes the snapshot as one JSON document.
func (s *Snapshot) WriteDump(out io.Writer) error {
	d := dump{Format: dumpFormat, Plugin: version.Multiroute(), Errors: map[string]string{}, Snapshot: new(*s)}
	for name, field := range d.Snapshot.errorFields() {
		if *field != nil {
			d.Errors[name], *field = (*field).Error(), nil
		}
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", " ")
	return encoder.Encode(d)
}

// ReadDump reads what WriteDump has written, and makes the plan again.
func ReadDump(in io.Reader) (*Snapshot, error) {
	// PowerShell's redirection writes UTF-16, with a byte order mark.
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxDumpMiB<<20+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxDumpMiB<<20 {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", maxDumpMiB)
	}
	var d dump
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&d); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("it is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("it is cut short, after %d bytes", len(data))
	case d.Format == 0 && errors.As(err, new(*json.SyntaxError)):
		return nil, fmt.Errorf("it is not JSON: %w", err)
	case d.Format == 0:
		return nil, errors.New("it has no formatVersion, so it is not the output of kubectl podroutes dump")
	case d.Format != dumpFormat:
		return nil, fmt.Errorf("it has format version %d, and this plugin reads version %d; use plugin %s, which wrote it", d.Format, dumpFormat, d.Plugin)
	case err != nil:
		return nil, fmt.Errorf("%w; it was written by plugin %s, and this is %s", err, d.Plugin, version.Multiroute())
	case decoder.More():
		return nil, errors.New("it has more text after the JSON document")
	case d.Snapshot == nil || len(d.Snapshot.Cluster.CIDRs) == 0:
		return nil, errors.New("it describes no cluster")
	}
	for name, field := range d.Snapshot.errorFields() {
		if text, failed := d.Errors[name]; failed {
			*field = errors.New(text)
		}
	}
	d.Snapshot.Plan = plan.Compute(d.Snapshot.Input)
	return d.Snapshot, nil
}

// errorFields has every field of type error. A test fails if one is left out.
func (s *Snapshot) errorFields() map[string]*error {
	return map[string]*error{
		"instances": &s.InstancesErr, "nodePods": &s.NodePodsErr, "pods": &s.PodsErr, "heartbeats": &s.HeartbeatsErr,
		"workloads": &s.Controllers.WorkloadsErr, "leases": &s.Controllers.LeasesErr, "events": &s.EventsErr,
		"calico": &s.CalicoErr, "cilium": &s.CiliumErr, "serviceCIDRs": &s.ServiceCIDRsErr,
		"subnets": &s.Network.SubnetsErr, "groups": &s.Network.GroupsErr, "acls": &s.Network.ACLsErr,
		"attachments": &s.Network.AttachmentsErr, "prefixLists": &s.Network.PrefixListsErr,
	}
}
