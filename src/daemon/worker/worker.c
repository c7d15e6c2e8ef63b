#include "daemon/worker/worker.h"
#include "daemon/actions.h"
#include "daemon/worker/transient.h"

Reply worker_run(const Work *work) {
        ActionInfo info = action_info(work);

        if (info.unit.name)
                return transient_await(&info, work);
        return info.run(work);
}
