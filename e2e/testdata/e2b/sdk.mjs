// Loads the release of E2B's SDKs that the Go test has chosen.
import assert from 'node:assert/strict'
import { get } from 'node:http'
import { createRequire } from 'node:module'
import { text } from 'node:stream/consumers'
import { after, before } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import './guard.mjs'

const require = createRequire(`${process.env.SDK}/`)
export const e2b = require('e2b')
export const interpreter = require('@e2b/code-interpreter')

/** Says that this is the current release, and not the one from before create moved to /v2. */
export const current = process.env.SDK_RELEASE === 'current'

/** Makes one sandbox for all tests of a file, and gives it to use before they begin. */
export function shareSandbox(Sandbox, options, use) {
  let sandbox
  before(async () => use((sandbox = await Sandbox.create(options))))
  after(() => sandbox?.kill())
}

/** Makes a sandbox that is killed at the end of a test. */
export async function sandboxFor(t, ...options) {
  const sandbox = await e2b.Sandbox.create(...options)
  t.after(() => sandbox.kill())
  return sandbox
}

/** Expects an error of that name, or of one of those names, whose message has a part. */
export function refuses(promise, names, part = '') {
  return assert.rejects(promise, (error) => {
    assert.ok([names].flat().includes(error.name), `${error.name}: ${error.message}`)
    assert.ok(error.message.includes(part), error.message)
    return true
  })
}

/** What the SDKs throw for a call to a sandbox that is gone or paused. */
export const notRunning = current ? 'SandboxNotRunningError' : ['TimeoutError', 'SandboxNotFoundError']

/** Waits until done gives a true value, and gives that. */
export async function eventually(done) {
  for (const end = Date.now() + 60_000; Date.now() < end; await sleep(20)) {
    const value = await done()
    if (value) return value
  }
  assert.fail(`never true: ${done}`)
}

/** Sends a GET with that Host to the daemon, as a name server would have it. */
export function visit(host, headers = {}) {
  return new Promise((resolve, reject) => {
    get(process.env.E2B_API_URL, { headers: { ...headers, host } }, async (reply) => resolve([reply.statusCode, await text(reply)])).on('error', reject)
  })
}
