package snapshot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"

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

// dump is the JSON document. A new field of Snapshot is carried with no change here.
type dump struct {
	Format int    `json:"formatVersion"`
	Plugin string `json:"pluginVersion"`
	// Errors has the text of each error in Snapshot, by the path of its field. JSON cannot carry an error itself.
	Errors   map[string]string `json:"errors"`
	Snapshot *Snapshot         `json:"snapshot"`
}

// WriteDump writes the snapshot as one JSON document.
func (s *Snapshot) WriteDump(out io.Writer) error {
	d := dump{Format: dumpFormat, Plugin: version.Multiroute(), Errors: map[string]string{}, Snapshot: s}
	eachError("", reflect.ValueOf(s), func(path string, field *error) {
		if *field != nil {
			d.Errors[path], *field = (*field).Error(), nil
		}
	})
	defer d.restoreErrors()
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
	d.restoreErrors()
	d.Snapshot.Plan = plan.Compute(d.Snapshot.Input)
	return d.Snapshot, nil
}

func (d dump) restoreErrors() {
	eachError("", reflect.ValueOf(d.Snapshot), func(path string, field *error) {
		if text, failed := d.Errors[path]; failed {
			*field = errors.New(text)
		}
	})
}

// eachError visits the fields of type error that a dump has in a value, however deep in structs, pointers and slices.
func eachError(path string, v reflect.Value, visit func(path string, field *error)) {
	switch {
	case !v.IsValid():
	case v.Type() == reflect.TypeFor[error]():
		visit(path, v.Addr().Interface().(*error))
	case v.Kind() == reflect.Pointer:
		eachError(path, v.Elem(), visit)
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			eachError(fmt.Sprintf("%s[%d]", path, i), v.Index(i), visit)
		}
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" {
				eachError(path+"."+field.Name, value, visit)
			}
		}
	}
}
