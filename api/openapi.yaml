openapi: 3.0.3
info:
  title: llm-sandbox
  version: "1"
  license: {name: Apache-2.0}
  description: |
    Run untrusted commands and Python in gVisor sandboxes. Create a session, work in it, and delete it.

    Send a key or the shared token as `Authorization: Bearer <token>`. What one key has made does not exist for another.
    Success is 200, but for a range and a WebSocket. A body is
    read as JSON whatever its `Content-Type`, unless the route takes bytes.
    Unknown fields are ignored, `"30"` and `30.0` count as whole numbers, and `"true"` as a
    boolean. A number above the operator's ceiling is lowered to it. A relative path starts at `/workspace`.
    The reply has a header `Sandbox-Warning` for each field that was ignored, and each number that was clamped.
    A near miss of `allow_hosts` or `profile`, such as `allowed_hosts`, is a 422 when the real field is absent.

    Each reply has a header `X-Request-Id`, which the log has too. It is the request's own, if that has 1 to 128 letters,
    digits and `._:/+=-`.

    A route that does not exist is a 404 `route_not_found`, and a wrong method a 405 `method_not_allowed`.
security:
  - token: []

paths:
  /sessions:
    post:
      operationId: createSession
      summary: Create a session
      description: The session is a sandbox of its own. Its files and background jobs last until it ends.
      parameters:
        - name: Idempotency-Key
          in: header
          description: |
            While the session lives, the same request with the same key gets it again. Keep the key secret.
            Among peers this holds at any host, and a repeat is a 503 `peer_unavailable` if a host that may have the session is down.
          schema: {type: string, minLength: 32}
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CreateRequest"}
      responses:
        "200":
          description: The session is ready for calls.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Created"}
        <<: &refusals
          "400": {$ref: "#/components/responses/BadRequest"}
          "401": {$ref: "#/components/responses/Unauthorized"}
          "403": {$ref: "#/components/responses/Forbidden"}
          "404": {$ref: "#/components/responses/NotFound"}
          "409": {$ref: "#/components/responses/Conflict"}
          "413": {$ref: "#/components/responses/TooLarge"}
          "422": {$ref: "#/components/responses/Invalid"}
          "429": {$ref: "#/components/responses/TooMany"}
          "500": {$ref: "#/components/responses/Internal"}
          "502": {$ref: "#/components/responses/BackendError"}
          "503": {$ref: "#/components/responses/Unavailable"}
          "507": {$ref: "#/components/responses/DiskFull"}
    get:
      operationId: listSessions
      summary: List a key's sessions
      description: The shared token cannot list, since its callers rely on secret ids.
      parameters: &listParameters
        - name: label
          in: query
          description: "`NAME=VALUE` keeps only what has that label. It may be repeated, and all must match."
          schema: {type: array, items: {type: string}}
        - name: limit
          in: query
          description: The size of a page, up to 1000.
          schema: {type: integer, minimum: 1, default: 100}
        - name: cursor
          in: query
          description: The `next` of the page before.
          schema: {type: string}
      responses:
        "200":
          description: A page of them, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SessionPage"}
        "405":
          description: "`method_not_allowed`: the caller has the shared token."
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
        <<: *refusals

  /sessions/{id}:
    get:
      operationId: getSession
      summary: Describe a session
      parameters:
        - $ref: "#/components/parameters/SessionID"
      responses:
        "200":
          description: The session, its limits and its usage.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        <<: *refusals
    patch:
      operationId: updateSession
      summary: Renew or grow a session, or change what it may reach
      description: All of the change is made, or after an error none of it.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "#/components/schemas/UpdateRequest"}
      responses:
        "200":
          description: The change is in force.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        <<: *refusals
    delete:
      operationId: deleteSession
      summary: Delete a session
      description: If the sandbox could not be killed, the answer is a 502. Send the request again.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      responses:
        "200":
          description: The session is gone, or was already.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals

  /sessions/{id}/exec:
    post:
      operationId: exec
      summary: Run a shell command, or a program
      description: |
        At the deadline all that the call started gets TERM, and KILL a second later. Hanging up ends the
        command too. A command that fails is still a 200: see `exit_code` and `status`.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ExecRequest"}
      responses:
        "200":
          description: "The command has ended. With `Accept: application/x-ndjson`, its output as it comes, then the result."
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Result"}
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Event"}
        <<: *refusals

  /sessions/{id}/run:
    post:
      operationId: run
      summary: Run a Python script
      description: |
        Works like `python3 script.py` in `/workspace`, but leaves no file. The deadline works as for a command.
        In a context, the wait behind other cells counts against it: a cell that never started is `timed_out`, and
        `stderr` says so.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RunRequest"}
      responses:
        "200":
          description: "The script has ended. With `Accept: application/x-ndjson`, its output as it comes, then the result."
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Result"}
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Event"}
        <<: *refusals

  /sessions/{id}/files:
    put:
      operationId: writeFile
      summary: Write a file
      description: |
        Makes missing folders, and replaces the file in one step, keeping its owner. A write that fails leaves the old content. A
        read-only file is a 403, unless the write gives a `mode`.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/WriteFileRequest"}
      responses:
        "200":
          description: The file is stored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals
    get:
      operationId: readFile
      summary: Read a file
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          required: true
          description: A regular file, or a link to one.
          schema: {$ref: "#/components/schemas/Path"}
        - name: max_bytes
          in: query
          description: Read no more than this. The operator's cap is both the default and the ceiling.
          schema: {type: integer, format: int64, minimum: 1}
      responses:
        "200":
          description: The file, or its start if `truncated` is set.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/File"}
        <<: *refusals
    delete:
      operationId: removeFile
      summary: Remove a file or a folder
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          required: true
          description: What to remove. A link is removed, not its target.
          schema: {$ref: "#/components/schemas/Path"}
        - name: recursive
          in: query
          description: Remove a folder with all that it holds.
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: It is removed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals

  /sessions/{id}/files/list:
    get:
      operationId: listFiles
      summary: List a folder
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          description: The folder, `/workspace` by default.
          schema: {$ref: "#/components/schemas/Path"}
      responses:
        "200":
          description: The entries, sorted by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing"}
        <<: *refusals

  /sessions/{id}/files/stat:
    get:
      operationId: statFile
      summary: Describe a file, a folder or a link
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          required: true
          description: What to describe.
          schema: {$ref: "#/components/schemas/Path"}
      responses:
        "200":
          description: Its entry.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Entry"}
        <<: *refusals

  /sessions/{id}/files/mkdir:
    post:
      operationId: makeFolder
      summary: Make a folder, and any parent that is missing
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/MkdirRequest"}
      responses:
        "200":
          description: The folder is there, or was already.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Entry"}
        <<: *refusals

  /sessions/{id}/files/move:
    post:
      operationId: moveFile
      summary: Move or rename a file, a folder or a link
      description: |
        `destination` is the new path, and not a folder to move into. Its parents are made. A file replaces a file, and a
        folder an empty folder.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/MoveRequest"}
      responses:
        "200":
          description: The entry at its new path.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Entry"}
        <<: *refusals

  /sessions/{id}/files/watch:
    get:
      operationId: watchFolder
      summary: Follow the changes in a folder
      description: |
        No change after the reply's headers is missed. The stream ends with the removal of the folder itself, or with an
        error: `limit_reached` says that there are over 8192 folders, or that changes came faster than they were read.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          description: The folder, `/workspace` by default.
          schema: {$ref: "#/components/schemas/Path"}
        - name: recursive
          in: query
          description: Watch the folders below it too, new ones included.
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: One line for each change.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/FileEvent"}
        <<: *refusals

  /sessions/{id}/files/raw:
    put:
      operationId: uploadFile
      summary: Upload a file of any size
      description: |
        Works as a write does, but the body is the content, and only the disk bounds it.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          required: true
          description: The file.
          schema: {$ref: "#/components/schemas/Path"}
        - name: mode
          in: query
          description: Permission bits in octal, such as `755`.
          schema: {type: string, pattern: "^0?[0-7]{3}$"}
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "200":
          description: The file is stored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals
    get:
      operationId: downloadFile
      summary: Download a file of any size
      description: |
        A download that cannot be finished breaks the connection, so it never passes for whole.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          required: true
          description: The file.
          schema: {$ref: "#/components/schemas/Path"}
        - name: Range
          in: header
          description: One range of bytes, which gets a 206. Anything else, or an `If-Range`, gets the whole file.
          schema: {type: string}
      responses:
        "200":
          description: The bytes of the file.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        "206":
          description: The range.
          headers:
            Content-Range: {required: true, schema: {type: string}}
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        "416": {$ref: "#/components/responses/BadRange"}
        <<: *refusals

  /sessions/{id}/archive:
    put:
      operationId: uploadArchive
      summary: Unpack a tar or tar.gz into a folder
      description: |
        No entry may lead out of the folder. The entries before one that is refused stay written.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          description: The folder, `/workspace` by default.
          schema: {$ref: "#/components/schemas/Path"}
      requestBody:
        required: true
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses:
        "200":
          description: All entries are stored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals
    get:
      operationId: downloadArchive
      summary: Download a folder as a tar
      description: |
        An entry that cannot be read is a 403 that names it. The folder is searched for one for up to 10 seconds
        before the archive begins; any later failure breaks the connection.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: path
          in: query
          description: The folder, `/workspace` by default.
          schema: {$ref: "#/components/schemas/Path"}
      responses:
        "200":
          description: The archive.
          content:
            application/x-tar:
              schema: {type: string, format: binary}
        <<: *refusals

  /sessions/{id}/contexts:
    get:
      operationId: listContexts
      summary: List the contexts
      parameters:
        - $ref: "#/components/parameters/SessionID"
      responses:
        "200":
          description: The contexts, sorted by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ContextList"}
        <<: *refusals

  /sessions/{id}/contexts/{name}/interrupt:
    post:
      operationId: interruptContext
      summary: Stop what runs in a context, and keep its state
      description: It is Ctrl-C, and kills nothing. The reply waits up to 2 seconds for the cell or the command to stop.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/ContextName"
      responses:
        "200":
          description: The context. If `running` is still set, its code has not stopped.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Context"}
        <<: *refusals

  /sessions/{id}/contexts/{name}:
    delete:
      operationId: deleteContext
      summary: End a context, and drop its state
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/ContextName"
      responses:
        "200":
          description: The context is gone, or was already.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals

  /sessions/{id}/processes:
    post:
      operationId: startProcess
      summary: Start a background process
      description: |
        It outlives the call and a restart of the daemon, and has no deadline unless `timeout_seconds` is sent.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ExecRequest"}
      responses:
        "200":
          description: The process has started.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Process"}
        <<: *refusals
    get:
      operationId: listProcesses
      summary: List the background processes
      parameters:
        - $ref: "#/components/parameters/SessionID"
      responses:
        "200":
          description: The processes, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ProcessList"}
        <<: *refusals

  /sessions/{id}/processes/{process_id}:
    get:
      operationId: getProcess
      summary: Describe a background process
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/ProcessID"
      responses:
        "200":
          description: The process.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Process"}
        <<: *refusals

  /sessions/{id}/processes/{process_id}/output:
    get:
      operationId: processOutput
      summary: Read or follow the output of a background process
      description: |
        About the last 512 KiB are kept. Hanging up leaves the process running.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/ProcessID"
        - name: offset
          in: query
          description: The `next_offset` of an earlier reply or event.
          schema: {type: integer, format: int64, minimum: 0, default: 0}
        - name: follow
          in: query
          description: Stream events until the process ends.
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: The output so far, or with `follow` a stream whose last event holds the process.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ProcessOutput"}
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Event"}
        <<: *refusals

  /sessions/{id}/processes/{process_id}/stdin:
    post:
      operationId: writeStdin
      summary: Write to a background process
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/ProcessID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/StdinRequest"}
      responses:
        "200":
          description: The process has been given the data.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Process"}
        <<: *refusals

  /sessions/{id}/processes/{process_id}/signal:
    post:
      operationId: signalProcess
      summary: Signal a background process, and all that it has started
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/ProcessID"
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SignalRequest"}
      responses:
        "200":
          description: The signal is sent. The process may still be running.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Process"}
        <<: *refusals

  /sessions/{id}/terminal:
    get:
      operationId: openTerminal
      summary: Open a shell on a terminal, over a WebSocket
      description: |
        Binary messages are keys one way and the screen the other. The text message `{"cols":N,"rows":N}` resizes.
        The last message is the text `{"exit_code":N}`. Hanging up ends the shell. While keys wait for the shell to
        read them, the caller gets pong frames, which need no answer.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - $ref: "#/components/parameters/User"
        - name: cols
          in: query
          description: The width.
          schema: {type: integer, minimum: 1, default: 80}
        - name: rows
          in: query
          description: The height.
          schema: {type: integer, minimum: 1, default: 24}
      responses:
        "101":
          description: The WebSocket is open.
        <<: *refusals

  /sessions/{id}/ports/{port}/{path}:
    get: &proxy
      operationId: proxyGet
      summary: Call an HTTP server in the session
      description: |
        The server never sees `Authorization` or `Cookie`. Its reply loses the headers that act on a whole origin,
        and a `Location` that leads elsewhere, and gains `Content-Security-Policy: sandbox`. Trailers lose the same
        headers. A 1xx reply other than 101 is skipped, and a status outside 100 to 999 is a 502. So is a server that
        takes none of the body for 30 seconds.
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - name: port
          in: path
          required: true
          description: A port on the session's loopback.
          schema: {type: integer, minimum: 1, maximum: 65535}
        - name: path
          in: path
          required: true
          description: All the rest of the path, slashes included. It may be empty.
          schema: {type: string}
      responses:
        default:
          description: Whatever the server answers, with any valid status.
        <<: *refusals
    head: {<<: *proxy, operationId: proxyHead}
    post: {<<: *proxy, operationId: proxyPost}
    put: {<<: *proxy, operationId: proxyPut}
    patch: {<<: *proxy, operationId: proxyPatch}
    delete: {<<: *proxy, operationId: proxyDelete}
    options: {<<: *proxy, operationId: proxyOptions}

  /sessions/{id}/previews:
    post:
      operationId: createPreview
      summary: Give a port a URL that a browser can open
      description: |
        Each call makes a new preview: an origin of its own under `SANDBOX_PREVIEW_DOMAIN`, which needs no token and
        lasts until it is deleted or the session ends. Without that setting the answer is `not_supported`.
        The server sees `Host: localhost:<port>`. Nothing need listen yet, and the call does not wake the session.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/PreviewRequest"}
      responses:
        "200":
          description: The URL works.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Preview"}
        <<: *refusals
    get:
      operationId: listPreviews
      summary: List the previews
      parameters:
        - $ref: "#/components/parameters/SessionID"
      responses:
        "200":
          description: The previews, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/PreviewList"}
        <<: *refusals

  /sessions/{id}/previews/{preview_id}:
    delete:
      operationId: deletePreview
      summary: End a preview, and cut its open requests and WebSockets
      parameters:
        - $ref: "#/components/parameters/SessionID"
        - name: preview_id
          in: path
          required: true
          description: The `preview_id` that came from making the preview.
          schema: {type: string, pattern: "^[0-9a-f]{16}$"}
      responses:
        "200":
          description: The preview is gone, or was already.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals

  /sessions/{id}/snapshots:
    post:
      operationId: makeSnapshot
      summary: Store a copy of a session
      description: |
        The copy holds files, processes and variables. The session goes on, and a create can name the copy as its `snapshot`.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotRequest"}
      responses:
        "200":
          description: The snapshot is stored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Snapshot"}
        <<: *refusals

  /sessions/{id}/hibernate:
    post:
      operationId: hibernate
      summary: Move a session to disk
      description: |
        It frees its memory and keeps its id. The next call that needs the sandbox wakes it.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      responses:
        "200":
          description: The session is hibernated.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        <<: *refusals

  /snapshots:
    get:
      operationId: listSnapshots
      summary: List a key's snapshots
      description: A snapshot has the labels of its session. For the shared token this is a 404 `route_not_found`.
      parameters: *listParameters
      responses:
        "200":
          description: A page of them, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SnapshotPage"}
        <<: *refusals

  /snapshots/{snapshot_id}:
    delete:
      operationId: deleteSnapshot
      summary: Delete a snapshot
      parameters:
        - name: snapshot_id
          in: path
          required: true
          description: The id that came from making it, or its name. Among peers, a name needs every host to answer.
          schema: {$ref: "#/components/schemas/SnapshotRef"}
      responses:
        "200":
          description: The snapshot is gone, or was already.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        <<: *refusals

  /run:
    post:
      operationId: runOnce
      summary: Run a Python script or a command in a sandbox of its own
      description: |
        Makes a sandbox, writes `files`, runs `code` or `command` and reads `outputs`. The sandbox is destroyed whatever
        happens, and counts towards `SANDBOX_MAX_SESSIONS` until then. What the code does is never an HTTP error, even if it
        ends the whole sandbox.
      parameters:
        - name: near
          in: query
          description: The `snapshot` of the body again, by which a fleet's proxy finds its host. The daemon ignores it.
          schema: {type: string}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/OneShotRequest"}
      responses:
        "200":
          description: The script has ended.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OneShotResult"}
        <<: *refusals

  /healthz:
    get:
      operationId: health
      summary: Check that the daemon is alive
      description: Does not depend on containerd.
      security: []
      responses:
        "200":
          description: The daemon answers.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /readyz:
    get:
      operationId: ready
      summary: Check that sessions can be created
      description: A 503 names the cause, such as a full state disk, or sandboxes that fail to start.
      security: []
      responses:
        "200":
          description: The daemon is ready.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /docs:
    get:
      operationId: docs
      summary: Read this reference as a page
      description: Served only with `SANDBOX_EXPOSE_DOCS=1`.
      security: []
      responses:
        "200":
          description: A page that loads nothing else.
          content:
            text/html: {}
        "404": {$ref: "#/components/responses/NotFound"}

  /openapi.json:
    get:
      operationId: openapi
      summary: Get this reference as JSON
      description: Served only with `SANDBOX_EXPOSE_DOCS=1`.
      security: []
      responses:
        "200":
          description: The OpenAPI document.
          content:
            application/json:
              schema: {type: object}
        "404": {$ref: "#/components/responses/NotFound"}

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: The value of `LLM_SANDBOX_TOKEN`. If that is empty no token is needed, and browsers are refused.

  parameters:
    ContextName:
      name: name
      in: path
      required: true
      description: The `context` of a run or an exec.
      schema: {$ref: "#/components/schemas/ContextName"}
    User:
      name: user
      in: query
      description: The account to act as.
      schema: {$ref: "#/components/schemas/User"}
    ProcessID:
      name: process_id
      in: path
      required: true
      description: The `process_id` that came from starting the process.
      schema: {type: string, pattern: "^[0-9a-f]{16}$"}
    SessionID:
      name: id
      in: path
      required: true
      description: The `session_id` that came from creating the session.
      schema: {$ref: "#/components/schemas/SessionID"}

  responses:
    BadRequest:
      description: |
        `image_not_allowed`: the image is not in `SANDBOX_ALLOWED_IMAGES`. `network_disabled`: this daemon gives
        sessions no network. `is_directory`, `not_a_directory`, `not_a_regular_file`: the path names the wrong kind
        of thing. `invalid_path`: the sandbox cannot use the path, as with a loop of links.
        `invalid_archive`: the body is not a whole tar or tar.gz, or one of its entries is refused.
        `profile_not_allowed`: the profile is not in `SANDBOX_ALLOWED_PROFILES`. `unknown_user`: the session has no such account.
        `not_supported`: the session's profile lacks that, or the release that started it did, or the daemon has no domain for previews.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthorized:
      description: "`unauthorized`: the token is missing or wrong."
      headers:
        WWW-Authenticate:
          required: true
          schema: {type: string, enum: [Bearer]}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Forbidden:
      description: |
        `permission_denied`: the sandbox does not allow that on the path. `browser_refused`: the daemon has no
        token, and the request came from a browser or named a host other than `localhost` or an IP address.
        `not_allowed`: the key has no right to that image, profile, network, data set or service.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    NotFound:
      description: |
        `session_not_found`: no session has the id. `session_ended`: it ended within the last hour, and `reason`
        says why. `path_not_found`: the sandbox has no such path. `route_not_found`: the route is not served.
        `process_not_found`: the session has no such process. `snapshot_not_found`: it was deleted, or has expired.
        `context_not_found`: the session has no such context. `dataset_not_found`, `service_not_found`: the host has none of that name.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Conflict:
      description: |
        `idempotency_key_reused`: the key has made a session from another request. `session_busy`: calls in progress
        kept a snapshot or a hibernation waiting. `snapshot_damaged`: the stored copy cannot be used. `cpu_mismatch`: it was
        made on a CPU with features that this host's lacks.
        `stdin_closed`: the process has ended, or does not read its input. `context_conflict`: the context is of the other
        kind, or has another user or shell. `path_exists`: a folder that is not empty lies at the destination.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    BadRange:
      description: "`range_not_satisfiable`: the file has no byte in the range."
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    TooLarge:
      description: "`request_too_large`: the body is over `SANDBOX_MAX_REQUEST_BYTES`."
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Invalid:
      description: "`invalid_request`: `detail` lists each part of the request that is wrong."
      content:
        application/json:
          schema: {$ref: "#/components/schemas/ValidationError"}
    TooMany:
      description: |
        `too_many_sessions`: `SANDBOX_MAX_SESSIONS` is reached; try again after `Retry-After` seconds.
        `quota_exceeded`: the key has all the sessions, memory or snapshot disk that it may have on this host.
        `limit_reached`: the session has 8 contexts, 16 previews, 32 background processes or 64 streams; waiting does not help.
      headers:
        Retry-After:
          schema: {type: integer, minimum: 1}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Internal:
      description: "`internal`: a fault in the daemon, whose log has the cause."
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    BackendError:
      description: |
        `backend_error`: containerd or the sandbox refused, and `detail` says what to do.
        `port_not_listening`: no server in the session has the port.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unavailable:
      description: |
        `not_ready`: `detail` says what is missing. `draining`: the daemon takes no new work. `overloaded`: the daemon
        has no room for the request now, or the call has waited 60 seconds for a slot; try again after `Retry-After` seconds.
        `peer_unavailable`: the host of the fleet that must answer cannot be reached, and has not been sent the request.
      headers:
        Retry-After:
          schema: {type: integer, minimum: 1}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    DiskFull:
      description: "`disk_full`: the session's disk, or the store of snapshots, has no room."
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}

  schemas:
    SessionID:
      type: string
      pattern: "^[0-9a-f]{16}$"
      description: 16 lower-case hex digits. Whoever has this id, and the key or token that made it, can use the session.

    SnapshotID:
      type: string
      pattern: "^[0-9a-f]{32,36}$"
      description: Whoever has the token and this id can read all that the snapshot holds.

    SnapshotName:
      type: string
      pattern: "^[a-z0-9][a-z0-9_.-]{0,62}$"
      description: It stands for an id, for the key that made the snapshot. It may not be 16 or more hex digits and nothing else.

    SnapshotRef:
      type: string
      pattern: "^[0-9a-f]{32,36}$|^[a-z0-9][a-z0-9_.-]{0,62}$"
      description: The id of a snapshot, or for a key also its name.

    ContextName:
      type: string
      pattern: "^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$"
      description: |
        Names a Python that keeps its variables from run to run, or a shell that keeps its folder, variables and functions from
        exec to exec. It is made on first use.

    User:
      type: string
      nullable: true
      pattern: "^([A-Za-z0-9_][A-Za-z0-9_.$-]{0,31})?$"
      description: An account's name or a uid, in the full profile alone. The default is the session's `default_user`, the image's `USER`, or else root.

    Env:
      type: object
      nullable: true
      maxProperties: 256
      additionalProperties: {type: string}
      description: Environment variables, of up to 100 KiB in all. Those of a call override those of its session.

    Labels:
      type: object
      nullable: true
      maxProperties: 32
      additionalProperties: {type: string}
      description: For operators to tell sessions apart, of up to 8 KiB in all. A name has letters, digits and `_./-`.

    Path:
      type: string
      minLength: 1
      maxLength: 4095
      description: A path in the sandbox, of up to 4095 bytes with no NUL. A relative one starts at `/workspace`, and `~` is the user's home.

    AllowHosts:
      type: array
      nullable: true
      maxItems: 256
      items: {type: string, maxLength: 300}
      description: |
        Narrows `network` to these names and public IPv4 addresses or CIDRs. A name opens ports 80 and 443, or the
        one in `name:port`; `*.example.com` stands for the names below `example.com`. An address opens every port.
        An empty list allows nothing, and `null` is the same as leaving the field out. A key with the right
        `private` may also name what `SANDBOX_ALLOW_CIDRS` opens, by address or by a name that is no wildcard.

    Name:
      type: string
      pattern: "^[a-z0-9][a-z0-9_.-]{0,62}$"
      description: The name that the operator has given a data set or a service.

    Datasets:
      type: array
      nullable: true
      maxItems: 16
      items: {$ref: "#/components/schemas/Name"}
      description: Data sets of the operator's, each read-only at `/data/NAME`. A copy of a snapshot has the snapshot's.

    Services:
      type: array
      nullable: true
      maxItems: 8
      items:
        oneOf:
          - $ref: "#/components/schemas/Name"
          - type: object
            required: [name]
            properties:
              name: {$ref: "#/components/schemas/Name"}
              headers:
                type: object
                nullable: true
                maxProperties: 16
                additionalProperties: {type: string}
                description: Added to each request, where the sandbox does not see them.
      description: |
        HTTP services of the operator's that code may call, also without `network`. Each has a loopback URL in the
        variable that it names. A copy of a snapshot has none unless it asks.

    CreateRequest:
      type: object
      properties:
        image:
          type: string
          nullable: true
          maxLength: 1024
          description: "`SANDBOX_IMAGE`, the default, or one of `SANDBOX_ALLOWED_IMAGES`."
        timeout_seconds:
          type: integer
          minimum: 1
          default: 900
          description: How long the session lives, up to `SANDBOX_MAX_SESSION_SECONDS`.
        network:
          type: boolean
          default: false
          description: Whether the session may reach the public internet. It never reaches the host or a private address.
        allow_hosts: {$ref: "#/components/schemas/AllowHosts"}
        datasets: {$ref: "#/components/schemas/Datasets"}
        services: {$ref: "#/components/schemas/Services"}
        memory_mb:
          type: integer
          default: 512
          description: Kept between 64 and `SANDBOX_MAX_MEMORY_MB`.
        cpus:
          type: number
          default: 1
          description: Kept between 0.1 and `SANDBOX_MAX_CPUS`.
        profile:
          type: string
          enum: [default, strict, full]
          default: default
          description: |
            With `strict`, code runs as uid 65534 and can write only to `/workspace`, `/tmp` and `/dev/shm`. `full` is an ordinary Linux
            machine, with bash, accounts, sudo and apt, and by default 2048 MB of memory and 4096 MB of disk.
            `SANDBOX_PROFILE`, `SANDBOX_MEMORY_MB` and `SANDBOX_CPUS` change the defaults.
        shell: &shell
          type: string
          nullable: true
          maxLength: 4095
          description: The program that runs commands, with `-c`. A context needs a POSIX shell.
        default_user:
          type: string
          nullable: true
          pattern: "^([A-Za-z0-9_][A-Za-z0-9_.$-]{0,31})?$"
          description: The account of the calls that name none, in the full profile alone. The default is the image's `USER`, or else root.
        on_timeout:
          type: string
          enum: [delete, hibernate]
          default: delete
          description: |
            With `hibernate`, the session goes to disk at its timeout and frees its slot, for up to `SANDBOX_SNAPSHOT_SECONDS`.
            A call wakes and renews it.
        disk_mb: &disk
          type: integer
          nullable: true
          description: The room for files. `SANDBOX_DISK_MB` is the default, and `SANDBOX_MAX_DISK_MB` the ceiling.
        env: {$ref: "#/components/schemas/Env"}
        labels: {$ref: "#/components/schemas/Labels"}
        renew_on_use:
          type: boolean
          default: false
          description: Whether each call restarts `timeout_seconds`.
        snapshot: {$ref: "#/components/schemas/SnapshotRef"}

    Created:
      type: object
      additionalProperties: false
      required: [session_id, provider]
      properties:
        session_id: {$ref: "#/components/schemas/SessionID"}
        provider: {type: string, enum: [gvisor]}

    UpdateRequest:
      type: object
      description: |
        A new `allow_hosts` replaces the old, and cuts the open connections that it does not allow. `network` cannot be
        changed: without `allow_hosts`, `"network": false` is a 422 if the session can still reach a host.
      properties:
        timeout_seconds:
          type: integer
          minimum: 1
          description: How long the session lives from now, up to `SANDBOX_MAX_SESSION_SECONDS`.
        memory_mb:
          type: integer
          nullable: true
          description: More memory, up to `SANDBOX_MAX_MEMORY_MB`. Less than the session has is a 422.
        cpus:
          type: number
          nullable: true
          description: More CPUs, up to `SANDBOX_MAX_CPUS`. Fewer than the session has is a 422.
        allow_hosts: {$ref: "#/components/schemas/AllowHosts"}

    Session:
      type: object
      description: A session, with the limits that are in force. It has `allow_hosts` only if a list applies.
      additionalProperties: false
      required: [session_id, state, image, profile, network, memory_mb, cpus, disk_mb, max_pids, renew_on_use, created_at, expires_at, usage]
      properties:
        session_id: {$ref: "#/components/schemas/SessionID"}
        state: {type: string, enum: [running, hibernated]}
        image: {type: string}
        profile: {type: string, enum: [default, strict, full]}
        network: {type: boolean}
        allow_hosts: {$ref: "#/components/schemas/AllowHosts"}
        memory_mb: {type: integer}
        cpus: {type: number}
        disk_mb: {type: integer}
        max_pids: {type: integer}
        labels: {$ref: "#/components/schemas/Labels"}
        renew_on_use: {type: boolean}
        default_user: {type: string, description: Absent unless its create named one.}
        on_timeout: {type: string, enum: [hibernate], description: Absent if the timeout deletes the session.}
        created_at: {type: string, format: date-time}
        expires_at:
          type: string
          format: date-time
          description: Its timeout. For a session that is hibernated after its timeout, when it ends.
        usage: {$ref: "#/components/schemas/Usage"}
        key: {type: string, description: The name of the key that owns it. Absent for the shared token.}
        datasets: {type: array, items: {$ref: "#/components/schemas/Name"}}
        services: {type: array, items: {$ref: "#/components/schemas/Name"}}
        denied:
          type: array
          maxItems: 16
          items: {$ref: "#/components/schemas/Denied"}
          description: |
            The last names and addresses that the network has refused it, each once, newest last. Absent if there are
            none. A hibernation or a restart of the daemon forgets them.

    Denied:
      type: object
      description: A name or an address that the network has refused a session.
      additionalProperties: false
      required: [host, at]
      properties:
        host:
          type: string
          maxLength: 253
          pattern: "^[a-z0-9._?-]+$"
          description: An IPv4 address, or a name of the sandbox's choosing, with `?` for any other character.
        port: {type: integer, description: "Absent for a name, and for a protocol other than TCP and UDP."}
        at: {type: string, format: date-time, description: When it was last refused.}

    SessionPage:
      type: object
      additionalProperties: false
      required: [sessions]
      properties:
        sessions: {type: array, items: {$ref: "#/components/schemas/Session"}}
        next: &next {type: string, description: The `cursor` of the next page. Absent on the last.}
        unreachable: &unreachable
          type: array
          items: {type: string}
          description: The node ids of the fleet's hosts that did not answer, whose part of the page is missing. Absent if all did.

    Usage:
      type: object
      description: What a session has used of its limits.
      additionalProperties: false
      required: [memory_bytes, cpu_seconds, disk_bytes]
      properties:
        memory_bytes:
          type: integer
          description: It includes gVisor's own, and no cache that the host can reclaim.
        cpu_seconds: {type: number}
        disk_bytes: {type: integer}
        cpus_now: {type: number, description: The CPUs that it has used over the last second.}
        commands_per_minute: {type: number, description: A moving average over about a minute.}

    ExecRequest:
      type: object
      description: It has either `command` or `argv`. A context takes only `command`, and a background process has no context.
      properties:
        command: &command
          type: string
          description: What the shell runs, as with `sh -c`. It may not hold a NUL.
        argv: &argv
          type: array
          nullable: true
          minItems: 1
          maxItems: 4096
          items: {type: string}
          description: A program and its arguments, run with no shell. Each has up to 120 KiB, and all 512 KiB.
        timeout_seconds:
          type: integer
          minimum: 1
          default: 60
          description: The deadline, up to `SANDBOX_MAX_EXEC_SECONDS`.
        shell: *shell
        context: {$ref: "#/components/schemas/ContextName"}
        <<: &callOptions
          user: {$ref: "#/components/schemas/User"}
          workdir:
            type: string
            nullable: true
            maxLength: 4095
            default: /workspace
            description: Where the command starts. If it is missing, the result has a non-zero code and `stderr` says so.
          env: {$ref: "#/components/schemas/Env"}
          stdin:
            type: string
            nullable: true
            description: What the command reads.
          stdin_encoding: {type: string, enum: [utf-8, base64], default: utf-8}
          max_output_bytes:
            type: integer
            format: int64
            nullable: true
            minimum: 1
            description: The cap on each stream. `SANDBOX_MAX_OUTPUT_BYTES` is both the default and the ceiling.
          truncate:
            type: string
            enum: [end, middle]
            default: end
            description: Which part of too long an output is left out.
          on_output_limit:
            type: string
            nullable: true
            enum: [truncate, kill]
            default: truncate
            description: With `kill`, a call that passes the cap ends at once, with the status `output_limit`.
          cpu_seconds:
            type: number
            nullable: true
            minimum: 0
            exclusiveMinimum: true
            description: A call whose `cpu_ms` reaches this ends, with the status `cpu_limit`. `timeout_seconds` holds as well.
          kill_descendants:
            type: boolean
            nullable: true
            default: false
            description: Whether all that the call has started is killed before its reply. A context does not take it.

    RunRequest:
      type: object
      required: [code]
      properties:
        language: {type: string, enum: [python], default: python}
        code:
          type: string
          description: The source of the script.
        timeout_seconds:
          type: integer
          minimum: 1
          default: 60
          description: The deadline, up to `SANDBOX_MAX_EXEC_SECONDS`.
        context: {$ref: "#/components/schemas/ContextName"}
        <<: *callOptions

    Result:
      type: object
      additionalProperties: false
      required: [stdout, stderr, exit_code, status, truncated, duration_ms]
      properties:
        stdout:
          type: string
          description: Up to `SANDBOX_MAX_OUTPUT_BYTES`. Bytes that are not UTF-8 turn into U+FFFD.
        stderr:
          type: string
          description: As `stdout`. If a limit has ended the call, its last line names that.
        exit_code:
          type: integer
          description: 128+N after signal N. 124 at the deadline, or 137 if it took KILL. 137 at any other limit.
        status:
          type: string
          enum: [exited, signaled, timed_out, out_of_memory, cpu_limit, output_limit]
          description: |
            Tells a timeout from `exit 124`, and a memory kill from `kill -9`. The last two come only to a call that sets
            `cpu_seconds` or `on_output_limit`.
        truncated:
          type: boolean
          description: Whether either stream was cut.
        duration_ms: {type: integer, format: int64, minimum: 0}
        stdout_truncated: {type: boolean}
        stderr_truncated: {type: boolean}
        cpu_ms: &cpu
          type: integer
          format: int64
          minimum: 0
          description: The CPU time of the call and all that it has started, with gVisor's work for them.
        peak_memory_mb: &peak
          type: integer
          format: int64
          minimum: 0
          description: The most memory that they have held. It is 0 if that is not known.
        <<: &contextResult
          results:
            type: array
            items: {$ref: "#/components/schemas/Display"}
            description: Only in a context. What a cell displayed, its last expression, and its figures.
          error: {$ref: "#/components/schemas/ScriptError"}
          context_reset:
            type: boolean
            description: Only in a context. Whether its state was lost, in this call or since the last.

    Display:
      type: object
      description: One value, in each form that it has. PNG and JPEG are in base64.
      additionalProperties: false
      properties:
        text/plain: {type: string}
        text/html: {type: string}
        text/markdown: {type: string}
        text/latex: {type: string}
        image/png: {type: string}
        image/jpeg: {type: string}
        image/svg+xml: {type: string}

    ScriptError:
      type: object
      nullable: true
      description: The exception that a run in a context did not catch, or `null`.
      additionalProperties: false
      required: [name, message, traceback]
      properties:
        name: {type: string}
        message: {type: string}
        traceback: {type: string}

    Event:
      type: object
      description: One line of a stream. It is a piece of output, or else the last, with `result`, `process` or `error`.
      additionalProperties: false
      minProperties: 1
      properties:
        stream: {type: string, enum: [stdout, stderr]}
        data: {type: string}
        next_offset:
          type: integer
          format: int64
          description: Where to rejoin the output of a background process after this piece.
        result: {$ref: "#/components/schemas/Result"}
        process: {$ref: "#/components/schemas/Process"}
        error:
          type: object
          description: An `Error` that came after the stream had begun.
          oneOf:
            - $ref: "#/components/schemas/Error"
            - $ref: "#/components/schemas/ValidationError"

    Process:
      type: object
      description: A background process. It has `exit_code` and `status` once it has ended.
      additionalProperties: false
      required: [process_id, command, started_at, running]
      properties:
        process_id: {type: string, pattern: "^[0-9a-f]{16}$"}
        command:
          type: string
          description: The start of its command line.
        started_at: {type: string, format: date-time}
        running: {type: boolean}
        exit_code: {type: integer}
        status: {type: string, enum: [exited, signaled, timed_out, out_of_memory]}

    ProcessList:
      type: object
      additionalProperties: false
      required: [processes]
      properties:
        processes:
          type: array
          maxItems: 32
          items: {$ref: "#/components/schemas/Process"}

    ProcessOutput:
      type: object
      additionalProperties: false
      required: [stdout, stderr, next_offset, truncated, process]
      properties:
        stdout: {type: string}
        stderr: {type: string}
        next_offset:
          type: integer
          format: int64
          minimum: 0
          description: The `offset` of the next read. It counts the bytes of both streams.
        truncated:
          type: boolean
          description: Whether the start of what was asked for is no longer kept.
        process: {$ref: "#/components/schemas/Process"}

    StdinRequest:
      type: object
      properties:
        data: {type: string, nullable: true}
        encoding: {type: string, enum: [utf-8, base64], default: utf-8}
        eof:
          type: boolean
          default: false
          description: Whether to close the input after `data`.

    SignalRequest:
      type: object
      properties:
        signal:
          type: string
          default: TERM
          description: A name such as `INT` or `SIGKILL`, or a number.

    Snapshot:
      type: object
      additionalProperties: false
      required: [snapshot_id, size_bytes, created_at, expires_at]
      properties: &snapshotProperties
        snapshot_id: {$ref: "#/components/schemas/SnapshotID"}
        name: {$ref: "#/components/schemas/SnapshotName"}
        size_bytes: {type: integer, format: int64, minimum: 0}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}

    SnapshotRequest:
      type: object
      description: It takes a key. For the shared token its fields are ignored.
      properties:
        name: {$ref: "#/components/schemas/SnapshotName"}
        timeout_seconds:
          type: integer
          minimum: 1
          description: How long it is kept, up to `SANDBOX_MAX_SNAPSHOT_SECONDS`. The default is `SANDBOX_SNAPSHOT_SECONDS`.

    ListedSnapshot:
      type: object
      additionalProperties: false
      required: [snapshot_id, size_bytes, created_at, expires_at, session_id, image]
      properties:
        <<: *snapshotProperties
        session_id: {$ref: "#/components/schemas/SessionID"}
        image: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}

    SnapshotPage:
      type: object
      additionalProperties: false
      required: [snapshots]
      properties:
        snapshots: {type: array, items: {$ref: "#/components/schemas/ListedSnapshot"}}
        next: *next
        unreachable: *unreachable

    OneShotRequest:
      type: object
      description: It has one of `code`, `command` and `argv`.
      properties:
        command: *command
        argv: *argv
        shell: *shell
        language: {type: string, enum: [python], default: python}
        code:
          type: string
          description: The source of the script.
        timeout_seconds:
          type: integer
          minimum: 1
          default: 60
          description: The deadline, up to `SANDBOX_MAX_EXEC_SECONDS`.
        image:
          type: string
          nullable: true
          maxLength: 1024
          description: "`SANDBOX_IMAGE`, the default, or one of `SANDBOX_ALLOWED_IMAGES`."
        network:
          type: boolean
          default: false
          description: Whether the sandbox may reach the public internet. It never reaches the host or a private address.
        allow_hosts: {$ref: "#/components/schemas/AllowHosts"}
        datasets: {$ref: "#/components/schemas/Datasets"}
        services: {$ref: "#/components/schemas/Services"}
        memory_mb:
          type: integer
          default: 512
          description: Kept between 64 and `SANDBOX_MAX_MEMORY_MB`.
        cpus:
          type: number
          default: 1
          description: Kept between 0.1 and `SANDBOX_MAX_CPUS`.
        profile:
          type: string
          enum: [default, strict, full]
          default: strict
          description: |
            With `strict`, code runs as uid 65534 and can write only to `/workspace`, `/tmp` and `/dev/shm`. With a `snapshot`,
            the default is the snapshot's profile.
        files:
          type: array
          nullable: true
          maxItems: 100
          items: {$ref: "#/components/schemas/WriteFileRequest"}
          description: Written in this order before the script runs.
        outputs:
          type: array
          nullable: true
          maxItems: 100
          items: {$ref: "#/components/schemas/Path"}
          description: The files to read after the script.
        disk_mb: *disk
        snapshot: {$ref: "#/components/schemas/SnapshotRef"}
        labels: {$ref: "#/components/schemas/Labels"}
        context: {$ref: "#/components/schemas/ContextName"}
        <<: *callOptions

    OneShotResult:
      type: object
      description: A `Result`, and the files that were asked for.
      additionalProperties: false
      required: [stdout, stderr, exit_code, status, truncated, duration_ms, files]
      properties:
        stdout: {type: string}
        stderr: {type: string}
        exit_code: {type: integer}
        status: {type: string, enum: [exited, signaled, timed_out, out_of_memory, cpu_limit, output_limit]}
        truncated: {type: boolean}
        duration_ms: {type: integer, format: int64, minimum: 0}
        stdout_truncated: {type: boolean}
        stderr_truncated: {type: boolean}
        cpu_ms: *cpu
        peak_memory_mb: *peak
        files:
          type: array
          maxItems: 100
          items: {$ref: "#/components/schemas/File"}
          description: |
            Those of `outputs` that are readable files, in their order. Each is cut at `SANDBOX_MAX_READ_BYTES`, and
            all together at the larger of that and `SANDBOX_MAX_REQUEST_BYTES`.
        <<: *contextResult

    WriteFileRequest:
      type: object
      required: [path, content]
      properties:
        path: {$ref: "#/components/schemas/Path"}
        content:
          type: string
          description: Text, or padded base64, in which white space is ignored.
        encoding: {type: string, enum: [utf-8, base64], default: utf-8}
        mode:
          type: string
          nullable: true
          pattern: "^0?[0-7]{3}$"
          description: Permission bits in octal, such as `"755"`. Without it a file keeps its mode, and a new one gets 644.
        user: {$ref: "#/components/schemas/User"}

    MkdirRequest:
      type: object
      required: [path]
      properties:
        path: {$ref: "#/components/schemas/Path"}
        mode:
          type: string
          nullable: true
          pattern: "^0?[0-7]{3}$"
          description: Permission bits in octal, if the folder is new. The default is 755.
        user: {$ref: "#/components/schemas/User"}

    MoveRequest:
      type: object
      required: [source, destination]
      properties:
        source: {$ref: "#/components/schemas/Path"}
        destination: {$ref: "#/components/schemas/Path"}
        user: {$ref: "#/components/schemas/User"}

    File:
      type: object
      additionalProperties: false
      required: [path, content, encoding, truncated, size]
      properties:
        path:
          type: string
          description: The path as it was sent.
        content: {type: string}
        encoding:
          type: string
          enum: [utf-8, base64]
          description: "`base64` if the bytes are not UTF-8."
        truncated:
          type: boolean
          description: Whether the file goes on after `content`.
        size:
          type: integer
          format: int64
          minimum: 0
          description: The bytes in the whole file.

    Listing:
      type: object
      additionalProperties: false
      required: [path, entries, truncated]
      properties:
        path: {type: string}
        entries:
          type: array
          maxItems: 2000
          items: {$ref: "#/components/schemas/Entry"}
        truncated:
          type: boolean
          description: Whether the folder has more than 2000 entries, or more than fit in 4 MB.

    Entry:
      type: object
      additionalProperties: false
      description: One name in a folder. A link is described by its target.
      required: [name, path, is_dir, size]
      properties:
        name: {type: string}
        path: {type: string}
        is_dir: {type: boolean}
        size:
          type: integer
          format: int64
          minimum: 0
          description: In bytes; 0 for a folder or a dangling link.
        mode:
          type: string
          pattern: "^[0-7]{3,4}$"
          description: Permission bits in octal. A fourth digit in front has the setuid, setgid and sticky bits.
        modified: {type: string, format: date-time}
        owner:
          type: string
          description: The name of an account, or else a uid.
        link_target:
          type: string
          description: Only for a symbolic link.

    FileEvent:
      type: object
      description: One change in a watched folder, or else the error that ends the watch.
      additionalProperties: false
      minProperties: 1
      properties:
        type:
          type: string
          enum: [create, write, remove, rename, chmod]
          description: A move is a `rename` at the old path, and a `create` at the new.
        path:
          type: string
          description: It begins with the watched path, as that was sent.
        is_dir: {type: boolean, default: false}
        error: {$ref: "#/components/schemas/Error"}

    Context:
      type: object
      additionalProperties: false
      required: [name, kind, running]
      properties:
        name: {type: string}
        kind:
          type: string
          enum: [python, shell, javascript]
          description: Only E2B's protocol makes a `javascript` one.
        workdir:
          type: string
          description: Where it starts, if E2B's protocol has made it.
        user:
          type: string
          description: Only in the full profile.
        running:
          type: boolean
          description: Whether a cell or a command runs in it.

    ContextList:
      type: object
      additionalProperties: false
      required: [contexts]
      properties:
        contexts:
          type: array
          maxItems: 8
          items: {$ref: "#/components/schemas/Context"}

    PreviewRequest:
      type: object
      required: [port]
      properties:
        port:
          type: integer
          minimum: 1
          maximum: 65535
          description: A port on the session's loopback.
        wake:
          type: boolean
          nullable: true
          default: false
          description: Whether a visit wakes the session, and renews one that is renewed by use.

    Preview:
      type: object
      additionalProperties: false
      required: [preview_id, url, port, wake]
      properties:
        preview_id:
          type: string
          pattern: "^[0-9a-f]{16}$"
          description: It names the preview to its owner, and opens nothing.
        url:
          type: string
          description: |
            It ends in a slash. Whoever knows its host name can use the port. It is empty if
            `SANDBOX_PREVIEW_DOMAIN` has since been unset.
        port: {type: integer, minimum: 1, maximum: 65535}
        wake: {type: boolean}

    PreviewList:
      type: object
      additionalProperties: false
      required: [previews]
      properties:
        previews:
          type: array
          maxItems: 16
          items: {$ref: "#/components/schemas/Preview"}

    OK:
      type: object
      additionalProperties: false
      required: [ok]
      properties:
        ok: {type: boolean, enum: [true]}

    Health:
      type: object
      additionalProperties: false
      required: [ok, provider]
      properties:
        ok: {type: boolean, enum: [true]}
        provider: {type: string, enum: [gvisor]}

    Error:
      type: object
      additionalProperties: false
      required: [detail, code]
      properties:
        detail:
          type: string
          description: For people. Programs should look at `code`.
        code:
          type: string
          enum:
            - image_not_allowed
            - network_disabled
            - invalid_settings
            - is_directory
            - not_a_directory
            - not_a_regular_file
            - invalid_path
            - unauthorized
            - browser_refused
            - permission_denied
            - session_not_found
            - session_ended
            - path_not_found
            - route_not_found
            - method_not_allowed
            - request_too_large
            - too_many_sessions
            - internal
            - backend_error
            - not_ready
            - overloaded
            - draining
            - disk_full
            - invalid_archive
            - process_not_found
            - snapshot_not_found
            - idempotency_key_reused
            - session_busy
            - snapshot_damaged
            - cpu_mismatch
            - stdin_closed
            - range_not_satisfiable
            - limit_reached
            - port_not_listening
            - profile_not_allowed
            - not_supported
            - unknown_user
            - context_not_found
            - context_conflict
            - path_exists
            - quota_exceeded
            - not_allowed
            - dataset_not_found
            - service_not_found
            - peer_unavailable
            - image_not_found # These two come only from the admin API.
            - image_in_use
        reason:
          type: string
          enum: [expired, out_of_memory, crashed, removed, hibernation_failed, disk_full]
          description: Comes with `session_ended`.

    ValidationError:
      type: object
      additionalProperties: false
      required: [detail, code]
      properties:
        detail:
          type: array
          minItems: 1
          items: {$ref: "#/components/schemas/FieldError"}
        code: {type: string, enum: [invalid_request]}

    FieldError:
      type: object
      additionalProperties: false
      description: One invalid part of a request. It never repeats the input.
      required: [loc, msg, type]
      properties:
        loc:
          type: array
          minItems: 1
          items: {type: string}
          description: "`body`, `query`, `path` or `header`, then the name of the field."
        msg: {type: string}
        type:
          type: string
          description: The kind of fault, such as `missing` or `int_parsing`.
