// Package paging reads a list from the API server a page at a time, so that a large one is never in memory whole.
package paging

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// Each visits the items that match a field selector, which may be empty.
func Each[Item, List runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), fieldSelector string, visit func(Item)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	return pages.EachListItemWithAlloc(ctx, metav1.ListOptions{FieldSelector: fieldSelector}, func(item runtime.Object) error {
		visit(item.(Item))
		return nil
	})
}
