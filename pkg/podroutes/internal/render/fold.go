package render

import "fmt"

const (
	// foldAbove is the number of alike rows beyond which they are counted, not shown.
	foldAbove = 10
	// shownOfFolded is how many of such rows are still shown, unless they are healthy.
	shownOfFolded = 3
)

// fold returns those of some alike rows that the text shows, and the number of the others.
func fold[T any](rows []T, all bool) (shown []T, folded int) {
	if all || len(rows) <= foldAbove {
		return rows, 0
	}
	return rows[:shownOfFolded], len(rows) - shownOfFolded
}

func andMore(folded int) string { return fmt.Sprintf("and %d more (--all shows them)", folded) }
