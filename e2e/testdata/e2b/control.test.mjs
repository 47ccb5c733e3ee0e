import assert from 'node:assert/strict'
import { test } from 'node:test'
import { e2b } from './sdk.mjs'

test('a sandbox runs until it is killed', async () => {
  const sandbox = await e2b.Sandbox.create()
  assert.equal(await sandbox.isRunning(), true)
  assert.equal(await sandbox.kill(), true)
  assert.equal(await sandbox.isRunning(), false)
  assert.equal(await sandbox.kill(), false)
})
