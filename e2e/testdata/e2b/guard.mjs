// Fails unless E2B's SDKs can reach only this machine.
import assert from 'node:assert/strict'
import { networkInterfaces } from 'node:os'

assert.deepEqual(Object.keys(networkInterfaces()), ['lo'], 'the network namespace has a way out')
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL']) {
  assert.match(new URL(process.env[name]).hostname, /^127(\.\d+){3}$/, name)
}
assert.equal(process.env.E2B_DOMAIN, 'e2b.invalid')
