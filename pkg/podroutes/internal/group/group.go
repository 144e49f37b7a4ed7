// Package group sorts the items of a list into groups.
package group

// By returns the groups of items that have the same key. Groups and items keep the order of the list.
func By[T any](list []T, key func(T) string) (groups [][]T) {
	index := map[string]int{}
	for _, item := range list {
		k := key(item)
		if _, known := index[k]; !known {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}
