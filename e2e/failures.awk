# Passes the output of go test on, and ends it with each failure and the first line of each of its messages.
{ print }
/^ *--- FAIL|^ +[a-z0-9_]+\.go:[0-9]+: |^FAIL\t|^panic: |^harness: / { failed = failed substr($0, 1, 300) "\n" }
END { if (failed) printf "\nWhat failed:\n%s", failed }
