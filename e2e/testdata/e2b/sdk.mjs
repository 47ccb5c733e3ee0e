// Loads the release of E2B's SDKs that the Go test has chosen, once it is sure that they can reach only this machine.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { networkInterfaces } from 'node:os'
import { after, before } from 'node:test'

assert.deepEqual(Object.keys(networkInterfaces()), ['lo'], 'the network namespace has a way out')
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL']) {
  assert.match(new URL(process.env[name]).hostname, /^127(\.\d+){3}$/, name)
}
assert.equal(process.env.E2B_DOMAIN, 'e2b.invalid')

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
