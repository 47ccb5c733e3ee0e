package api

import "regexp"

// nameForm is what the names of data sets, services and snapshots have in common.
var nameForm = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,62}$`)

// NameRule is the refusal of a name that no data set or service can have.
const NameRule = "Name should have 1 to 63 lower-case letters, digits, '_', '.' or '-', begin with a letter or a digit, and be neither all nor none"

// ValidName reports whether a data set or a service can have that name. A right uses the words all and none.
func ValidName(name string) bool {
	return nameForm.MatchString(name) && name != "all" && name != "none"
}

// userForm takes what useradd does, and a uid.
var userForm = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.$-]{0,31}$`)

// ValidUser reports whether a call can name an account so.
func ValidUser(name string) bool { return userForm.MatchString(name) }
