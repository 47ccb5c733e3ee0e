openapi: 3.0.3
info:
  title: llm-sandbox admin API
  version: "1"
  description: |
    Served on the Unix socket `SANDBOX_ADMIN_SOCKET` alone. It takes no token: the kernel says who is calling, and
    only root and the group `llm-sandbox` are answered. Errors have the shape of those in `openapi.yaml`.
    The types that are named here are in `admin.go`.

        curl --unix-socket "$SANDBOX_ADMIN_SOCKET" http://localhost/status

paths:
  /status:
    get:
      summary: Describe the daemon
      responses: &status
        "200": {description: "`HostStatus`: version, readiness, counts and listeners. `sessions` have a slot each; `timed_out_sessions` are on disk, and have none."}
        "403": &forbidden {description: "`permission_denied`: the caller is neither root nor in the group."}
  /config:
    get:
      summary: List the settings in force
      responses:
        "200": {description: "`Config`. A secret's value is `(hidden)`."}
        "403": *forbidden
  /metrics:
    get:
      summary: Give the metrics
      responses:
        "200": {description: "Prometheus's text format. The daemon's own names start with `llm_sandbox_`."}
        "403": *forbidden
  /sessions:
    get:
      summary: List the sessions, oldest first
      responses:
        "200": {description: "`SessionList`."}
        "403": *forbidden
  /sessions/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string, pattern: "^[0-9a-f]{16}$"}}
    get:
      summary: Describe a session as the host sees it
      responses:
        "200": {description: "`SessionDetail`: a `Session` with its image digest, cgroup, host limits, network counts and running commands."}
        "403": *forbidden
        "404": &unknown {description: "`session_not_found` or `session_ended`."}
        "422": &invalid {description: "`invalid_request`: `detail` lists what is wrong."}
    delete:
      summary: End a session; its caller is told the reason `removed`
      responses:
        "200": {description: "`OK`."}
        "403": *forbidden
        "404": *unknown
        "422": *invalid
  /snapshots:
    get:
      summary: List the snapshots, oldest first
      responses:
        "200": {description: "`SnapshotList`, of `snapshots.go`."}
        "403": *forbidden
        "502": &backend {description: "`backend_error`: `detail` names the cause."}
  /snapshots/{snapshot_id}:
    delete:
      summary: Delete a snapshot; sessions that were made from it go on
      parameters:
        - {name: snapshot_id, in: path, required: true, schema: {type: string, pattern: "^[0-9a-f]{32,36}$"}}
      responses:
        "200": {description: "`OK`, also if it was gone already."}
        "403": *forbidden
        "422": *invalid
        "502": *backend
  /images:
    get:
      summary: List the images on the host
      responses:
        "200": {description: "`ImageList`."}
        "403": *forbidden
        "502": *backend
    delete:
      summary: Remove an image that nothing needs
      parameters:
        - {name: name, in: query, required: true, schema: {type: string}}
      responses:
        "200": {description: "`ImageList` of what was removed."}
        "403": *forbidden
        "404": {description: "`image_not_found`."}
        "409": {description: "`image_in_use`: `detail` names what needs it."}
        "422": *invalid
        "502": *backend
  /images/prune:
    post:
      summary: Remove the images that the settings do not allow, and that nothing needs
      responses:
        "200": {description: "`ImageList` of what was removed."}
        "403": *forbidden
        "502": *backend
  /disk:
    get:
      summary: Say what takes the state disk
      responses:
        "200": {description: "`DiskUsage`."}
        "403": *forbidden
        "502": *backend
  /images/pull:
    post:
      summary: Fetch an image, anew if the host has it
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [image], properties: {image: {type: string}}}
      responses: &stored
        "200": {description: "`ImageList` of what was stored. Callers may use only the images that the settings allow."}
        "403": *forbidden
        "422": *invalid
        "502": *backend
  /images/import:
    post:
      summary: Store the images of an archive
      parameters:
        - {name: name, in: query, description: In place of the name in the archive., schema: {type: string}}
      requestBody:
        required: true
        description: An OCI or `docker save` archive of any size, compressed or not. It has 30 minutes to arrive.
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses: *stored
  /prepare:
    post:
      summary: Fetch the allowed images that the host lacks, then start one sandbox and end it
      responses:
        "200": {description: "`OK`."}
        "403": *forbidden
        "502": *backend
  /drain:
    post:
      summary: Refuse new sessions, and let the others go on
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                within_seconds: {type: integer, minimum: 1, description: "Until the undrain, no renewal moves a timeout further than this from now."}
      responses: *status
  /undrain:
    post:
      summary: Take new sessions again
      responses: *status
  /reload:
    post:
      summary: Read the settings again, as SIGHUP does
      responses:
        "200": {description: "`Reloaded`: the changes that were applied, those that need a restart, and any warnings."}
        "400": {description: "`invalid_settings`: nothing has changed."}
        "403": *forbidden
  /clean:
    post:
      summary: Remove what belongs to no session
      responses:
        "200": {description: "`Cleaned`."}
        "403": *forbidden
        "502": *backend
  /debug/pprof/:
    get:
      summary: List Go's profiles
      responses:
        "200": {description: An HTML page.}
        "403": *forbidden
  /debug/pprof/{profile}:
    get:
      summary: Give one profile
      parameters:
        - {name: profile, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: "Input for `go tool pprof`, or text with `?debug=1`."}
        "403": *forbidden
