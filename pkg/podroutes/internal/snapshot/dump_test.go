package snapshot

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

// fill sets every field in v to something other than its zero value.
func fill(t *testing.T, v reflect.Value) {
	samples := map[reflect.Type]any{
		reflect.TypeFor[error](): errors.New("failed"), reflect.TypeFor[time.Time](): time.Unix(1e9, 1).UTC(),
		reflect.TypeFor[netip.Addr](): netip.MustParseAddr("10.0.0.1"), reflect.TypeFor[netip.Prefix](): netip.MustParsePrefix("10.0.0.0/24"),
		// These two are not read from the cluster, so a dump leaves them out.
		reflect.TypeFor[plan.Memory](): plan.Memory{}, reflect.TypeFor[*plan.Result](): (*plan.Result)(nil),
	}
	require.True(t, v.CanSet(), "a dump cannot carry an unexported field of type %s", v.Type())
	filled := func(of reflect.Type) reflect.Value {
		value := reflect.New(of).Elem()
		fill(t, value)
		return value
	}
	switch sample, known := samples[v.Type()]; {
	case known:
		v.Set(reflect.ValueOf(sample))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(t, field)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(filled(v.Type().Elem()).Addr())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.Append(v, filled(v.Type().Elem())))
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(filled(v.Type().Key()), filled(v.Type().Elem()))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf('a').Convert(v.Type())) // A rune converts to any string or number.
	}
}

func TestADumpCarriesEveryField(t *testing.T) {
	var written Snapshot
	fill(t, reflect.ValueOf(&written).Elem())
	var file bytes.Buffer
	require.NoError(t, written.WriteDump(&file))
	read, err := ReadDump(&file)
	require.NoError(t, err)
	read.Plan = nil
	require.Equal(t, &written, read)
}
