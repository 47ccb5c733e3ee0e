package tenant

import (
	"strings"
	"testing"
)

func TestAWrongValueInTheKeysFileIsNamed(t *testing.T) {
	good, _ := NewKey("first")
	data, err := Format([]Key{good})
	if err != nil {
		t.Fatal(err)
	}
	second := func(entry string) string { return strings.Replace(string(data), "}\n  ]", "}, "+entry+"]", 1) }
	team := func(member string) string { return second(`{"name": "team", ` + member + "}") }
	const (
		aTime    = ` should be a date and time with its zone, such as "2026-01-31T09:00:00Z"`
		aNumber  = " should be a whole number of at most 10 digits, with no quotes"
		text     = " should hold text in double quotes"
		aList    = " should be a list in [ ]"
		anObject = " should be an object in { }"
	)
	for _, tt := range []struct{ file, want string }{
		{team(`"created_at": "2026-01-31"`), "key 2 (team): created_at" + aTime},
		{team(`"created_at": "2026-01-31T09:00:00"`), "key 2 (team): created_at" + aTime},
		{team(`"created_at": "2026-02-31T09:00:00Z"`), "key 2 (team): created_at" + aTime},
		{team(`"created_at": 1769850000`), "key 2 (team): created_at" + aTime},
		{team(`"created_at": {}`), "key 2 (team): created_at" + aTime},
		{team(`"previous": {"until": "tomorrow"}`), "key 2 (team): previous.until" + aTime},
		{team(`"previous": "none"`), "key 2 (team): previous" + anObject},
		{team(`"max_sessions": "3"`), "key 2 (team): max_sessions" + aNumber},
		{team(`"max_memory_mb": 1.5`), "key 2 (team): max_memory_mb" + aNumber},
		{team(`"max_snapshot_mb": 99999999999999999999`), "key 2 (team): max_snapshot_mb" + aNumber},
		{team(`"network": true`), "key 2 (team): network" + text},
		{team(`"datasets": "all"`), "key 2 (team): datasets" + aList},
		{team(`"images": [3]`), "key 2 (team): images" + text},
		{team(`"max_session": 3`), `key 2 (team): unknown field "max_session"`},
		{second(`{"name": 7}`), "key 2: name" + text},
		{second(`{"name": "` + SecretPrefix + `abc", "id": 7}`), "key 2: id" + text},
		{second(`"team"`), "key 2: it" + anObject},
		{`{"version": "1", "keys": []}`, "version" + aNumber},
		{`{"version": 1, "keys": {}}`, "keys" + aList},
		{`{"version": 2, "keys": [{"created_at": 1}]}`, "it has version 2, and this release reads 1"},
		{`[]`, "it" + anObject},
	} {
		if keys, err := parse([]byte(tt.file)); keys != nil || err == nil || err.Error() != tt.want {
			t.Errorf("got %d keys and %v, want %s", len(keys), err, tt.want)
		}
	}
}
