openapi: 3.0.3
info:
  title: llm-sandbox
  version: "1"
  license: {name: Apache-2.0}
  description: |
    Run untrusted commands and Python in gVisor sandboxes. Create a session, work in it, and delete it.

    Send the token as `Authorization: Bearer <token>`. Success is always 200. A body is read as JSON whatever
    its `Content-Type`. Unknown fields are ignored, `"30"` and `30.0` count as whole numbers, and `"true"` as a
    boolean. A number above the operator's ceiling is lowered to it. A relative path starts at `/workspace`.

    A route that does not exist is a 404 `route_not_found`, and a wrong method a 405 `method_not_allowed`.
security:
  - token: []

paths:
  /sessions:
    post:
      operationId: createSession
      summary: Create a session
      description: The session is a sandbox of its own. Its files and background jobs last until it ends.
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
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/Invalid"}
        "429": {$ref: "#/components/responses/TooManySessions"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /sessions/{id}:
    patch:
      operationId: updateSession
      summary: Renew a session, or change what it may reach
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
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: deleteSession
      summary: Delete a session
      parameters:
        - $ref: "#/components/parameters/SessionID"
      responses:
        "200":
          description: The session is gone, or was already.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OK"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /sessions/{id}/exec:
    post:
      operationId: exec
      summary: Run a shell command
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
          description: The command has ended.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Result"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "507": {$ref: "#/components/responses/DiskFull"}

  /sessions/{id}/run:
    post:
      operationId: run
      summary: Run a Python script
      description: Works like `python3 script.py` in `/workspace`, but leaves no file. The deadline works as for a command.
      parameters:
        - $ref: "#/components/parameters/SessionID"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RunRequest"}
      responses:
        "200":
          description: The script has ended.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Result"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "507": {$ref: "#/components/responses/DiskFull"}

  /sessions/{id}/files:
    put:
      operationId: writeFile
      summary: Write a file
      description: Makes missing folders, and replaces the file in one step. A write that fails leaves the old content.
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
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "507": {$ref: "#/components/responses/DiskFull"}
    get:
      operationId: readFile
      summary: Read a file
      parameters:
        - $ref: "#/components/parameters/SessionID"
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
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /sessions/{id}/files/list:
    get:
      operationId: listFiles
      summary: List a folder
      parameters:
        - $ref: "#/components/parameters/SessionID"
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
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /run:
    post:
      operationId: runOnce
      summary: Run a Python script in a sandbox of its own
      description: |
        Makes a sandbox, writes `files`, runs `code` and reads `outputs`. The sandbox is destroyed whatever happens,
        and counts towards `SANDBOX_MAX_SESSIONS` until then.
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
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/Invalid"}
        "429": {$ref: "#/components/responses/TooManySessions"}
        "500": {$ref: "#/components/responses/Internal"}
        "502": {$ref: "#/components/responses/BackendError"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "507": {$ref: "#/components/responses/DiskFull"}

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
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    NotFound:
      description: |
        `session_not_found`: no session has the id. `session_ended`: it ended within the last hour, and `reason`
        says why. `path_not_found`: the sandbox has no such path. `route_not_found`: the route is not served.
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
    TooManySessions:
      description: "`too_many_sessions`: `SANDBOX_MAX_SESSIONS` is reached. Try again after `Retry-After` seconds."
      headers:
        Retry-After:
          required: true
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
      description: "`backend_error`: containerd or the sandbox refused. `detail` says what to do."
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unavailable:
      description: |
        `not_ready`: `detail` says what is missing. `draining`: the daemon takes no new work. `overloaded`: the daemon
        has no room for the request now; try again after `Retry-After` seconds.
      headers:
        Retry-After:
          schema: {type: integer, minimum: 1}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    DiskFull:
      description: "`disk_full`: the session's disk has no room."
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}

  schemas:
    SessionID:
      type: string
      pattern: "^[0-9a-f]{16}$"
      description: 16 lower-case hex digits. Whoever has the token and this id can use the session.

    Path:
      type: string
      minLength: 1
      maxLength: 4095
      description: A path in the sandbox, of up to 4095 bytes with no NUL. A relative one starts at `/workspace`.

    AllowHosts:
      type: array
      nullable: true
      maxItems: 256
      items: {type: string, maxLength: 300}
      description: |
        Narrows `network` to these names and public IPv4 addresses or CIDRs. A name opens ports 80 and 443, or the
        one in `name:port`; `*.example.com` stands for the names below `example.com`. An address opens every port.
        An empty list allows nothing, and `null` is the same as leaving the field out.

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
          enum: [default, strict]
          default: default
          description: With `strict`, code runs as uid 65534 and can write only to `/workspace` and `/tmp`.

    Created:
      type: object
      additionalProperties: false
      required: [session_id, provider]
      properties:
        session_id: {$ref: "#/components/schemas/SessionID"}
        provider: {type: string, enum: [gvisor]}

    UpdateRequest:
      type: object
      description: A new `allow_hosts` replaces the old, and cuts the open connections that it does not allow.
      properties:
        timeout_seconds:
          type: integer
          minimum: 1
          description: How long the session lives from now, up to `SANDBOX_MAX_SESSION_SECONDS`.
        allow_hosts: {$ref: "#/components/schemas/AllowHosts"}

    Session:
      type: object
      description: A session, with the limits that are in force. It has `allow_hosts` only if a list applies.
      additionalProperties: false
      required: [session_id, state, image, profile, network, memory_mb, cpus, disk_mb, max_pids, created_at, expires_at, usage]
      properties:
        session_id: {$ref: "#/components/schemas/SessionID"}
        state: {type: string, enum: [running]}
        image: {type: string}
        profile: {type: string, enum: [default, strict]}
        network: {type: boolean}
        allow_hosts: {$ref: "#/components/schemas/AllowHosts"}
        memory_mb: {type: integer}
        cpus: {type: number}
        disk_mb: {type: integer}
        max_pids: {type: integer}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        usage: {$ref: "#/components/schemas/Usage"}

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

    ExecRequest:
      type: object
      required: [command]
      properties:
        command:
          type: string
          description: What the shell runs, as with `sh -c`. It may not hold a NUL.
        timeout_seconds:
          type: integer
          minimum: 1
          default: 60
          description: The deadline, up to `SANDBOX_MAX_EXEC_SECONDS`.
        workdir:
          type: string
          nullable: true
          maxLength: 4095
          default: /workspace
          description: Where the command starts. If it is missing, the result has a non-zero code and `stderr` says so.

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
          description: As `stdout`. After `timed_out` or `out_of_memory`, its last line names the limit.
        exit_code:
          type: integer
          description: 128+N after signal N. 124 at the deadline, or 137 if it took KILL. 137 when memory ran out.
        status:
          type: string
          enum: [exited, signaled, timed_out, out_of_memory]
          description: Tells a timeout from `exit 124`, and a memory kill from `kill -9`.
        truncated:
          type: boolean
          description: Whether either stream was cut.
        duration_ms: {type: integer, format: int64, minimum: 0}

    OneShotRequest:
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
          enum: [default, strict]
          default: strict
          description: With `strict`, code runs as uid 65534 and can write only to `/workspace` and `/tmp`.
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

    OneShotResult:
      type: object
      description: A `Result`, and the files that were asked for.
      additionalProperties: false
      required: [stdout, stderr, exit_code, status, truncated, duration_ms, files]
      properties:
        stdout: {type: string}
        stderr: {type: string}
        exit_code: {type: integer}
        status: {type: string, enum: [exited, signaled, timed_out, out_of_memory]}
        truncated: {type: boolean}
        duration_ms: {type: integer, format: int64, minimum: 0}
        files:
          type: array
          maxItems: 100
          items: {$ref: "#/components/schemas/File"}
          description: |
            Those of `outputs` that are readable files, in their order. Each is cut at `SANDBOX_MAX_READ_BYTES`, and
            all together at the larger of that and `SANDBOX_MAX_REQUEST_BYTES`.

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
          description: Whether the folder has more than 2000 entries.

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
        reason:
          type: string
          enum: [expired, out_of_memory, crashed, removed]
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
          description: "`body`, `query` or `path`, then the name of the field."
        msg: {type: string}
        type:
          type: string
          description: The kind of fault, such as `missing` or `int_parsing`.
