package ec2sim

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// list returns the values of the numbered parameters name.1, name.2 and so on.
func (c Call) list(name string) []string {
	var values []string
	for i := 1; c.Params.Has(name + "." + strconv.Itoa(i)); i++ {
		values = append(values, c.Params.Get(name+"."+strconv.Itoa(i)))
	}
	return values
}

// fields are the values that a resource has for each filter that it supports.
type fields map[string][]string

// query selects and pages one kind of resource.
type query[T any] struct {
	idParam, notFound string
	maxResults        int
	id                func(T) string
	fields            func(T) (fields, Tags)
}

// run returns one page of the resources that match the call, and writes the next token.
func (q query[T]) run(s *Sim, call Call, all []T, out *document) ([]T, *apiError) {
	ids := call.list(q.idParam)
	if len(ids) > 0 {
		if call.Params.Has("MaxResults") {
			return nil, reject("InvalidParameterCombination", "The parameter %s cannot be used with the parameter maxResults", q.idParam)
		}
		unknown := map[string]bool{}
		for _, id := range ids {
			unknown[id] = true
		}
		all = slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !unknown[q.id(item)] })
		for _, item := range all {
			delete(unknown, q.id(item))
		}
		if len(unknown) > 0 {
			ids = slices.DeleteFunc(ids, func(id string) bool { return !unknown[id] })
			return nil, reject(q.notFound, "The ID '%s' does not exist", strings.Join(ids, ", "))
		}
	}
	matching, err := q.filter(call, all)
	if err != nil {
		return nil, err
	}
	return q.page(s, call, matching, out)
}

func (q query[T]) filter(call Call, items []T) ([]T, *apiError) {
	const maxValues, maxLength = 200, 255
	total := 0
	for n := 1; call.Params.Has("Filter." + strconv.Itoa(n) + ".Name"); n++ {
		name := call.Params.Get("Filter." + strconv.Itoa(n) + ".Name")
		values := call.list("Filter." + strconv.Itoa(n) + ".Value")
		if total += len(values); total > maxValues || slices.ContainsFunc(values, func(v string) bool { return len(v) > maxLength }) {
			return nil, reject("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxValues)
		}
		pattern := wildcards(values)
		var kept []T
		for _, item := range items {
			have, known := q.values(item, name)
			if !known {
				return nil, reject("InvalidParameterValue", "The filter '%s' is invalid", name)
			}
			if slices.ContainsFunc(have, pattern.MatchString) {
				kept = append(kept, item)
			}
		}
		items = kept
	}
	return items, nil
}

func (q query[T]) values(item T, filter string) (values []string, known bool) {
	fields, tags := q.fields(item)
	if filter != "tag-key" && !strings.HasPrefix(filter, "tag:") {
		values, known = fields[filter]
		return values, known
	}
	for key, value := range tags {
		switch filter {
		case "tag-key":
			values = append(values, key)
		case "tag:" + key:
			values = append(values, value)
		}
	}
	return values, true
}

var wildcardToken = regexp.MustCompile(`(?s)\\.|.`)

// wildcards matches any of a filter's values. In them, ? is zero or one character.
func wildcards(values []string) *regexp.Regexp {
	patterns := make([]string, len(values))
	for i, value := range values {
		patterns[i] = wildcardToken.ReplaceAllStringFunc(value, func(token string) string {
			if token == "*" || token == "?" {
				return "." + token
			}
			return regexp.QuoteMeta(strings.TrimPrefix(token, `\`))
		})
	}
	return regexp.MustCompile("^(" + strings.Join(patterns, "|") + ")$")
}

// page's tokens are an offset, marked with a "+" once the empty page has been served.
func (q query[T]) page(s *Sim, call Call, items []T, out *document) ([]T, *apiError) {
	const minResults = 5
	size := len(items)
	if call.Params.Has("MaxResults") {
		size, _ = strconv.Atoi(call.Params.Get("MaxResults"))
		if size < minResults || size > q.maxResults {
			return nil, reject("InvalidParameterValue", "Value ( %d ) for parameter maxResults is invalid.", size)
		}
	}
	if s.settings.PageSize > 0 && !call.Params.Has("RouteTableId.1") {
		size = min(size, s.settings.PageSize)
	}
	token := call.Params.Get("NextToken")
	start, _ := strconv.Atoi(token)
	if s.settings.EmptyPages && !strings.HasPrefix(token, "+") {
		out.text("nextToken", "+"+strconv.Itoa(start))
		return nil, nil
	}
	start = min(start, len(items))
	end := min(start+size, len(items))
	if end < len(items) {
		out.text("nextToken", strconv.Itoa(end))
	}
	return items[start:end], nil
}
