# A merge patch for Argo CD's argocd-cm. The scripts use none of Lua's libraries, which Argo CD turns off.
data:
  resource.customizations.health.tpuq.dev_QueuedResource: &health |
    local status = obj.status or {}
    local conditions = {}
    for index = 1, #(status.conditions or {}) do
      conditions[status.conditions[index].type] = status.conditions[index]
    end
    local function is(kind, value)
      return conditions[kind] ~= nil and conditions[kind].status == value
    end

    -- Conditions that describe an older spec say nothing of this one.
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for tpuq to see this version."}
    end
    if is("Stalled", "True") then
      return {status = "Degraded", message = conditions.Stalled.message}
    end
    for index = 1, 2 do
      local kind = ({"Synced", "Published"})[index]
      if is(kind, "False") then
        return {status = "Degraded", message = conditions[kind].message}
      end
    end
    local reason = (conditions.Ready or {}).reason
    if (status.phase == "Unhealthy" and reason ~= "Rebooting") or reason == "Unhealthy" then
      return {status = "Degraded", message = status.message}
    end
    if status.outcome == nil and (status.run or {}).state == "Unknown" then
      return {status = "Degraded", message = status.run.message}
    end
    -- A script that prints nothing may be at work, but of one whose worker is silent nothing is known.
    if is("Quiet", "True") then
      local health = conditions.Quiet.reason == "NoOutput" and "Progressing" or "Degraded"
      return {status = health, message = conditions.Quiet.message}
    end
    if is("Suspended", "True") then
      return {status = "Suspended", message = status.message}
    end
    -- A set is both Ready and Reconciling during a rollout.
    if (is("Ready", "True") or is("Complete", "True")) and not is("Reconciling", "True") then
      return {status = "Healthy", message = status.message}
    end
    return {status = "Progressing", message = status.message}
  resource.customizations.actions.tpuq.dev_QueuedResource: |
    discovery.lua: |
      local phase = (obj.status or {}).phase
      return {reset = {disabled = phase ~= "Ready" and phase ~= "Unhealthy"}}
    definitions:
      - name: reset
        action.lua: |
          obj.metadata.annotations = obj.metadata.annotations or {}
          -- Any value that is new will do, and each write changes this one.
          obj.metadata.annotations["tpuq.dev/reset"] = "argocd-" .. obj.metadata.resourceVersion
          return obj
  resource.customizations.health.tpuq.dev_QueuedResourceSet: *health
  resource.customizations.actions.tpuq.dev_QueuedResourceSet: |
    discovery.lua: |
      local suspended = obj.spec.suspend == true
      local can_retry = ((obj.status or {}).pool or {}).fault ~= nil
      return {
        suspend = {disabled = suspended}, resume = {disabled = not suspended},
        reset = {disabled = suspended}, retry = {disabled = not can_retry},
      }
    definitions:
      - name: suspend
        action.lua: |
          obj.spec.suspend = true
          return obj
      - name: resume
        action.lua: |
          obj.spec.suspend = false
          return obj
      - name: reset
        action.lua: |
          obj.metadata.annotations = obj.metadata.annotations or {}
          obj.metadata.annotations["tpuq.dev/reset"] = "argocd-" .. obj.metadata.resourceVersion
          return obj
      - name: retry
        action.lua: |
          obj.metadata.annotations = obj.metadata.annotations or {}
          obj.metadata.annotations["tpuq.dev/retry"] = "argocd-" .. obj.metadata.resourceVersion
          return obj
  resource.customizations.health.tpuq.dev_Run: *health
  resource.customizations.actions.tpuq.dev_Run: |
    discovery.lua: |
      local phase = (obj.status or {}).phase
      local is_finished = phase == "Succeeded" or phase == "Failed" or phase == "Cancelled"
      return {cancel = {disabled = is_finished or obj.spec.cancel == true}, retry = {disabled = not is_finished}}
    definitions:
      - name: cancel
        action.lua: |
          obj.spec.cancel = true
          return obj
      - name: retry
        action.lua: |
          obj.spec.cancel = nil
          obj.metadata.annotations = obj.metadata.annotations or {}
          obj.metadata.annotations["tpuq.dev/retry"] = "argocd-" .. obj.metadata.resourceVersion
          return obj
  resource.customizations.health.tpuq.dev_ChipQuota: *health
